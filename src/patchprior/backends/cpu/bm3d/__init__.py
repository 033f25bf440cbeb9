"""BM3D kernels: block matching and collaborative filtering."""
