"""Making and running machine code: the processor, its vectors, the cache of compiled loops, and programs."""
