"""Denoising files of any size: in chunks, resumably, on this machine or on a Dask cluster."""
