"""Slow, obvious NumPy versions of the kernels, in float64."""
