"""FITS, through Astropy. Rows stay in the file's order, so that pixel coordinates keep their meaning."""

from patchprior.io.fits.reading import read_file
from patchprior.io.fits.writing import write_file

__all__ = ["read_file", "write_file"]
