"""Synthetic training data: clean scenes, and simulated cameras and detectors."""
