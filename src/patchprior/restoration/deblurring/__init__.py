"""Deconvolution with any prior, and blind estimation of the blur kernel."""
