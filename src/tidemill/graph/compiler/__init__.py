"""From a graph of known shapes to calls of kernels."""
