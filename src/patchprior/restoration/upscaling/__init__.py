"""Example-based super-resolution."""
