"""Numba kernels, with their JIT decorators, SIMD primitives and padded memory layout."""
