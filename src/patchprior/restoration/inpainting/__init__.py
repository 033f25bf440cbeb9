"""Filling masked pixels with any prior."""
