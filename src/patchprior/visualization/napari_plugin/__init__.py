"""The napari plugin. It imports only the public API of patchprior."""
