"""OME-XML, the metadata of OME-TIFF files and of those converted from vendors' formats."""
