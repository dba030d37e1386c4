"""Elementwise PyTensor graphs compiled to numba kernels, and their random number generator."""
