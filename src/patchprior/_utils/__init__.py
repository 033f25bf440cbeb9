"""Errors, validation, type aliases, parallelism, tiling and progress reporting."""
