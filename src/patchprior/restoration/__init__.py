"""Image restoration with any prior."""
