"""Denoising a sequence of planes, which is a volume or a time series, in a sliding window."""
