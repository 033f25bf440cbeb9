"""The denoising pipeline: channel layouts, noise models, stacks and Dask arrays."""
