"""The objective that the cross-scale prior minimizes."""

import math

from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers, map_parallel, split_range
from patchprior._utils.validation import validate_integer, validate_number, validate_ratio
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.parzen import compute_log_gaussian_sums
from patchprior.backends.cpu.search.tree import build_tree
from patchprior.image.normalization import compute_robust_range
from patchprior.image.resampling import ResamplingKernel, rescale_planes
from patchprior.patches.validation import PATCH_SIZE_RANGE, normalize_search_image
from patchprior.priors.cross_scale import CrossScale

_QUERIES_PER_BATCH = 1024


def cross_scale_penalty(
    image: ArrayLike,
    h: float | None = None,
    *,
    scale: float = 0.75,
    patch_size: int = 8,
    remove_mean: bool = False,
    kernel: ResamplingKernel = "bicubic",
    workers: int | None = None,
) -> float:
    """Compute the dissimilarity between an image's patches and those of its downscaled copy.

    Parameters
    ----------
    image : array_like
        ``(H, W)`` or ``(H, W, C)``, without NaN.
    h : float, optional
        The bandwidth, in the units of `image`. The default is the one with which `CrossScale` idealizes the image:
        ``bandwidth * strength / 255`` of its range, times the square root of the channel count.
    scale : float
        The downscaling factor, between 0 and 1.
    patch_size : int
        From 3 to 12 pixels.
    remove_mean : bool
        Whether to subtract each patch's mean.
    kernel : str
        The resampling kernel, as in `rescale`.
    workers : int, optional
        The maximum thread count.

    Returns
    -------
    float
        ``-sum_j log sum_i exp(-|patch_j - downscaled_patch_i|^2 / (2 h^2))``, within 0.01 per patch.

    References
    ----------
    Rott Shaham and Michaeli, "Visualizing image priors", ECCV, 2016, supplementary material.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(0, 0.1, (24, 24))
    >>> patchprior.cross_scale_penalty(0.5 + noise, 0.1) > patchprior.cross_scale_penalty(0.5 + noise / 4, 0.1)
    True
    """
    if h is not None:
        validate_number("h", h, positive=True)
    validate_ratio("scale", scale)
    validate_integer("patch_size", patch_size, *PATCH_SIZE_RANGE)
    normalized_image = normalize_search_image(image, None, "image")
    if h is None:
        low, high = compute_robust_range(normalized_image.planes)
        sigma = CrossScale.strength / 255 * (high - low or 1.0)
        bandwidth = CrossScale.bandwidth * sigma * math.sqrt(len(normalized_image.planes))
    else:
        bandwidth = float(h) / normalized_image.scale
    queries = PatchAtlas([normalized_image.planes], patch_size, remove_mean)
    source = PatchAtlas([rescale_planes(normalized_image.planes, scale, kernel)], patch_size, remove_mean)
    if not source.grid_shapes.all():
        raise InputError(
            f"at scale={scale}, an image of shape {normalized_image.planes.shape[1:]} "
            f"is smaller than patch_size={patch_size}"
        )
    with limit_workers(workers):
        tree = build_tree(source, None)
        query_indices = queries.list_patch_indices()

        def process_batch(span: tuple[int, int]) -> float:
            log_sums = compute_log_gaussian_sums(
                tree, source.buffer, queries.buffer, query_indices[slice(*span)], bandwidth
            )
            return float(log_sums.sum())

        return -sum(map_parallel(process_batch, split_range(len(query_indices), _QUERIES_PER_BATCH)))
