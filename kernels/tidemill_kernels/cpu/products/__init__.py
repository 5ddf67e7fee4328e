"""Matrix products, each with a tail that is applied while its result is still in registers."""
