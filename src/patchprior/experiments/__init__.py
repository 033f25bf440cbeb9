"""The experiments of Zontak and Irani 2011, and the Dask job runner."""
