"""Kernels for optical flow and warping."""
