"""TIFF of every kind, through tifffile and imagecodecs."""

from patchprior.io.tiff.reading import read_file
from patchprior.io.tiff.writing import write_file

__all__ = ["read_file", "write_file"]
