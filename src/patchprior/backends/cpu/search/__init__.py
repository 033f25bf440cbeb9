"""Data structures and kernels for nearest-neighbor patch search."""
