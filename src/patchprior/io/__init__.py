"""File formats, weight files, JSON documents, file discovery and atomic writes."""
