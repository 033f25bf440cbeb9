"""Speed and quality against peer implementations. Run with `make benchmark`."""
