"""Validation of the inputs of patch search."""

from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior.image.normalization import NormalizedImage

PATCH_SIZE_RANGE = 3, 12


def normalize_search_image(image: ArrayLike, reference: NormalizedImage | None, name: str) -> NormalizedImage:
    """Return `image` with the normalization of `reference`; raise `InputError` for NaN or a different channel count."""
    normalized = NormalizedImage(image, like=reference, name=name)
    if normalized.missing_mask is not None:
        raise InputError(
            f"{name} has missing (NaN) pixels, for which patch distances are undefined; inpaint or crop them"
        )
    if reference is not None and len(normalized.planes) != len(reference.planes):
        counts = f"{len(normalized.planes)} channels but source 0 has {len(reference.planes)}"
        raise InputError(f"{name} has {counts}; convert all images to grayscale or all to color")
    return normalized
