"""What noise an image has, and how to make it white and Gaussian."""
