"""Patch extraction, aggregation, sparse coding and nearest-neighbor search."""
