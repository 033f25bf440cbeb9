"""Nearest patches in one call."""

from collections.abc import Iterable
from typing import Literal

from numpy.typing import ArrayLike

from patchprior._utils.validation import validate_choice
from patchprior.image.resampling import pyramid
from patchprior.patches.index import Neighbors, PatchIndex


def nearest_patches(
    image: ArrayLike,
    source: ArrayLike | Iterable[ArrayLike] | Literal["pyramid"] | None = None,
    k: int = 1,
    patch_size: int = 5,
    remove_mean: bool = True,
    exact: bool = True,
    *,
    radius: ArrayLike | None = None,
    vicinity: int | None = None,
    workers: int | None = None,
) -> Neighbors:
    """Return the `k` patches of `source` that are nearest to each patch of `image`.

    Use `PatchIndex` to query one source repeatedly, or to stream a result that exceeds the available memory.

    Parameters
    ----------
    image : array_like
        The query image.
    source : array_like, iterable of array_like or "pyramid", optional
        Images in the units of `image`. The default is `image`, excluding each patch's `vicinity`. ``"pyramid"`` adds
        its scales ``0.8 ** n`` as the sources 1 to 6.
    k, radius, vicinity
        As for `PatchIndex.query`.
    patch_size, remove_mean, exact, workers
        As for `PatchIndex`.

    Returns
    -------
    Neighbors
        Distances and positions, nearest first.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((16, 16))
    >>> patchprior.nearest_patches(image[3:8, 6:11], image).positions.tolist()
    [[[[0, 3, 6]]]]
    """
    if isinstance(source, str):
        validate_choice("source", source, ("pyramid",))
    if source is None or isinstance(source, str):
        index = PatchIndex(
            [image] if source is None else pyramid(image), patch_size, remove_mean, exact, workers=workers
        )
        return index.query(None, k, radius=radius, vicinity=vicinity)
    index = PatchIndex(source, patch_size, remove_mean, exact, workers=workers)
    return index.query(image, k, radius=radius, vicinity=vicinity)
