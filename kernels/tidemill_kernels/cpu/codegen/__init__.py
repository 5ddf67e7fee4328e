"""Machine code that is made for the formula at hand, straight through LLVM."""
