"""`ImageData`, array validation, normalization, color spaces and resampling."""
