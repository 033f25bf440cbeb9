"""Comparison of priors, test patterns and impulse responses."""
