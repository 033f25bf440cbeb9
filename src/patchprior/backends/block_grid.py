"""The grid of BM3D's reference blocks, which all backends share."""

from patchprior.backends.denoising_protocol import BLOCK_SIZE


def count_reference_blocks(length: int, step: int) -> int:
    """Return the size of a grid that extends into the image's reflection if `step` does not divide its size."""
    return max(-(-(length - BLOCK_SIZE) // step), 1) + 1
