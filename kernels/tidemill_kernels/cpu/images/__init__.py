"""Convolution, pooling and augmentation."""
