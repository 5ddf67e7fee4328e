"""The fused CPU kernels: Numba over explicit vectors, strung into programs that run without Python."""
