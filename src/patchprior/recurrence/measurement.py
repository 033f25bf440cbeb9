"""Measuring recurrence (Zontak and Irani 2011, Section 2)."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.image.arrays import as_image_list
from patchprior.image.resampling import rescale_planes
from patchprior.patches.extraction import make_grid_corners
from patchprior.patches.gradient import compute_patch_gradients
from patchprior.recurrence.intensity import PATCH_SIZE, create_image_rng, to_8bit_luma
from patchprior.recurrence.parzen import compute_parzen_sums
from patchprior.recurrence.result import DISTANCES, GRADIENT_BIN_WIDTH, SCALE_COUNT, SCALE_RATIO, Recurrence
from patchprior.recurrence.sampling import BinTotals, StratifiedSample, sum_totals

DEFAULT_BANDWIDTH = 14.5
"""The `h` of the kernel `exp(-MSE / (2 h^2))`, in 8-bit intensity units. Fitted to reproduce the published law."""
SAMPLE_BUDGET = 2400
"""Default patches per gradient bin over all images, within the next two limits for each image."""
MIN_SAMPLES_PER_IMAGE = 16
MAX_SAMPLES_PER_IMAGE = 300


def choose_sample_count(image_count: int) -> int:
    """Return the number of patches to sample from each image in each gradient bin."""
    return min(max(SAMPLE_BUDGET // image_count, MIN_SAMPLES_PER_IMAGE), MAX_SAMPLES_PER_IMAGE)


def measure_recurrence(
    images: ArrayLike | Iterable[ArrayLike],
    *,
    samples: int | None = None,
    exact: bool = False,
    seed: int = 0,
    bandwidth: float = DEFAULT_BANDWIDTH,
    data_range: float | None = None,
    workers: int | None = None,
) -> Recurrence:
    """Measure how often 5x5 patches recur within their own image.

    Each other patch counts as ``exp(-MSE / (2 * bandwidth**2))`` good neighbors, for their mean squared difference.

    Parameters
    ----------
    images : array_like or iterable of array_like
        One or more images. Color images are converted to luma.
    samples : int, optional
        Patches from each image in each gradient bin. The default is 16 to 300, fewer for more images.
    exact : bool
        Compare all pairs of patches. The time is quadratic in the pixel count.
    seed : int
        Seed of the sample.
    bandwidth : float
        Bandwidth of the Parzen kernel, in 8-bit intensity units.
    data_range : float, optional
        The distance from black to white. Required for data that is neither uint8 nor floats near 0-1.
    workers : int, optional
        Maximum number of threads. The default is the CPU count.

    Returns
    -------
    Recurrence
        Neighbor counts by distance, gradient and scale.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011, Section 2.

    Examples
    --------
    >>> recurrence = patchprior.measure_recurrence(np.full((32, 32), 128, np.uint8))
    >>> round(recurrence.density(4, 0), 1)
    1.0
    """
    image_list = as_image_list(images)
    if not image_list:
        raise InputError("images is empty; pass at least one image")
    samples = choose_sample_count(len(image_list)) if samples is None else samples
    validate_integer("samples", samples, 2)
    validate_integer("seed", seed, 0)
    validate_number("bandwidth", bandwidth, positive=True)
    with limit_workers(workers):
        lumas = (to_8bit_luma(image, data_range, f"image {index}") for index, image in enumerate(image_list))
        return Recurrence(
            sum_totals(compute_recurrence_totals(luma, None if exact else samples, seed, bandwidth) for luma in lumas)
        )


def compute_recurrence_totals(
    luma: Array, samples: int | None, seed: int, bandwidth: float = DEFAULT_BANDWIDTH
) -> BinTotals:
    """Return the totals of one image, from `samples` patches per gradient bin, or from all for `None`."""
    rng = create_image_rng(luma, seed)
    sample = StratifiedSample(compute_patch_gradients(luma, PATCH_SIZE), GRADIENT_BIN_WIDTH, samples, rng)
    row_rng = None if samples is None else rng
    neighbor_sums, patch_counts = compute_parzen_sums(
        luma, sample.corners, luma, np.append(DISTANCES, np.inf), bandwidth, row_rng
    )
    scale_sums = np.zeros((2, len(sample), SCALE_COUNT))
    unbounded_radius = np.array([np.inf])
    scale_sums[..., 0] = neighbor_sums[:, -1], patch_counts[:, -1]
    for scale in range(1, SCALE_COUNT):
        if min((downscaled := rescale_planes(luma[None], SCALE_RATIO**scale)[0]).shape) >= PATCH_SIZE:
            scale_sums[..., scale, None] = compute_parzen_sums(
                luma, sample.corners, downscaled, unbounded_radius, bandwidth, row_rng
            )
    measurements = {
        "neighbors": neighbor_sums[:, :-1],
        "density": neighbor_sums[:, :-1] / np.maximum(patch_counts[:, :-1], 1),
        "scale neighbors": scale_sums[0],
        "scale density": scale_sums[0] / np.maximum(scale_sums[1], 1),
    }
    return {**sample.compute_totals(measurements), "images": np.array([1])}


def gradient_map(image: ArrayLike, *, data_range: float | None = None) -> Array:
    """Return the mean gradient magnitude of the 5x5 patch centered on each pixel.

    Parameters
    ----------
    image : array_like
        A color image is converted to luma.
    data_range : float, optional
        The distance from black to white. Required for data that is neither uint8 nor floats near 0-1.

    Returns
    -------
    ndarray
        Shape ``(H, W)``, in 8-bit intensity units.

    Examples
    --------
    >>> ramp = np.tile(np.arange(0, 48, 3, dtype=np.uint8), (16, 1))
    >>> round(float(patchprior.gradient_map(ramp)[8, 8]))
    3
    """
    return _pad_to_image_shape(compute_patch_gradients(to_8bit_luma(image, data_range), PATCH_SIZE))


def recurrence_map(
    image: ArrayLike,
    distance: float = 16,
    *,
    bandwidth: float = DEFAULT_BANDWIDTH,
    data_range: float | None = None,
    workers: int | None = None,
) -> Array:
    """Return the number of good neighbors of the 5x5 patch centered on each pixel.

    Parameters
    ----------
    image : array_like
        A color image is converted to luma.
    distance : float
        Search radius, in pixels.
    bandwidth : float
        Bandwidth of the Parzen kernel, in 8-bit intensity units.
    data_range : float, optional
        The distance from black to white. Required for data that is neither uint8 nor floats near 0-1.
    workers : int, optional
        Maximum number of threads. The default is the CPU count.

    Returns
    -------
    ndarray
        Shape ``(H, W)``: the sum of ``exp(-MSE / (2 * bandwidth**2))`` over the other patches within `distance`.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011.

    Examples
    --------
    >>> round(float(patchprior.recurrence_map(np.full((16, 16), 128, np.uint8), distance=1)[8, 8]))
    4
    """
    validate_number("distance", distance, positive=True)
    validate_number("bandwidth", bandwidth, positive=True)
    luma = to_8bit_luma(image, data_range)
    with limit_workers(workers):
        sums, _ = compute_parzen_sums(
            luma, make_grid_corners(luma.shape, PATCH_SIZE), luma, np.array([distance]), bandwidth, None
        )
    return _pad_to_image_shape(sums.reshape(len(luma) - PATCH_SIZE + 1, -1).astype(np.float32))


def _pad_to_image_shape(patch_values: Array) -> Array:
    """Extend one value per patch to one value per pixel by edge replication."""
    return np.pad(patch_values, PATCH_SIZE // 2, "edge")
