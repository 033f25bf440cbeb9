"""Implementations of the numerical operations and of network inference."""
