"""Training: it produces every weight file."""
