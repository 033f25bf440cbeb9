"""Non-local means kernels."""
