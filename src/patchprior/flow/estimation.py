"""Coarse-to-fine variational optical flow."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers, map_parallel
from patchprior._utils.typing import Image, Planes
from patchprior._utils.validation import validate_choice, validate_number
from patchprior.backends.flow_objective import FlowObjective
from patchprior.backends.protocol import Backend
from patchprior.backends.selection import get_device_backend
from patchprior.backends.torch.devices import require_available_device
from patchprior.flow.alignment import MAX_SEARCH_PIXELS, estimate_intensity_correction, estimate_translation
from patchprior.image.arrays import as_image, strip_alpha, subsample_values
from patchprior.image.normalization import NormalizedImage, compute_robust_range

OBJECTIVES = {
    "charbonnier": FlowObjective(
        alpha=1.5,
        epsilon=0.015,
        robust=True,
        brightness_weight=0.025,
        gradient_weight=1.0,
        reference_weight=0.5,
        curvature_epsilon=0.25,
    ),
    "l2": FlowObjective(
        alpha=3.0, epsilon=0.04, robust=False, brightness_weight=0.007, gradient_weight=1.0, reference_weight=0.5
    ),
}
"""Tuned, for intensities of 0 to 255 over the robust range of the reference."""
SCHEDULE = (2, 8), (5, 8), (8, 10)
"""`(warp_count, sweep_count)` from the finest level up. The last pair applies to all coarser levels."""
PRESMOOTHING_SIGMA = 0.6
"""In pixels."""
EDGE_GRADIENT_SCALE = 20.0
"""In 8-bit intensity units per pixel. Smoothness is relaxed at image edges, where motion boundaries lie."""
MIN_EDGE_WEIGHT = 0.1
MIN_LEVEL_SIZE = 12
"""In pixels, for the shorter axis of the coarsest pyramid level."""
MAX_INTENSITY = 4 * 255.0
"""Hot pixels are clipped to this, so that products of gradients stay within float32."""


def optical_flow(
    reference: ArrayLike,
    moving: ArrayLike,
    *,
    data_term: Literal["charbonnier", "l2"] = "charbonnier",
    smoothness: float = 1.0,
    device: str = "cpu",
    workers: int | None = None,
) -> NDArray[np.float32]:
    """Estimate the flow with which ``warp(moving, flow)`` matches `reference`.

    A global translation, and a global change of gain and offset, are estimated first.

    Parameters
    ----------
    reference, moving : array_like
        Two frames of the same shape, ``(H, W)`` or ``(H, W, C)``.
    data_term : {"charbonnier", "l2"}
        The penalty on residuals.
    smoothness : float
        A multiplier for the weight of the smoothness term.
    device : str
        A PyTorch device, such as ``"cuda"``. The global alignment runs on the CPU.
    workers : int, optional
        The maximum thread count. The result does not depend on it.

    Returns
    -------
    ndarray
        float32 ``(H, W, 2)``: ``(dx, dy)`` in pixels.

    References
    ----------
    Liu, "Beyond Pixels: Exploring New Representations and Applications for Motion Analysis", PhD thesis, MIT, 2009.

    Examples
    --------
    >>> y, x = np.indices((48, 50))
    >>> scene = np.sin(x / 4) * np.sin(y / 5)
    >>> flow = patchprior.optical_flow(scene[:, 2:], scene[:, :-2])
    >>> round(float(np.median(flow[..., 0])))
    2
    """
    validate_choice("data_term", data_term, tuple(OBJECTIVES))
    validate_number("smoothness", smoothness, positive=True)
    objective = OBJECTIVES[data_term]
    objective = objective._replace(alpha=objective.alpha * float(smoothness))
    frames = _normalize_frames(reference, moving)
    require_available_device(device)
    backend = get_device_backend(str(device))
    with limit_workers(workers):
        reference_pyramid, moving_pyramid = map_parallel(lambda frame: _build_pyramid(backend, *frame), frames)
        with backend.activate():
            flow = _solve_coarse_to_fine(backend, reference_pyramid, moving_pyramid, objective)
    return np.stack(list(backend.download(flow)), axis=-1)


def _normalize_frames(reference: ArrayLike, moving: ArrayLike) -> list[tuple[Planes, Planes]]:
    """Return, for both frames, the normalized planes and the planes whose robust range defines 0 to 255."""
    reference_frame = NormalizedImage(reference, name="reference")
    moving = as_image(moving, "moving")
    # Frames with one dtype and similar ranges have the same units. Otherwise each is scaled by its own range.
    has_same_units = moving.dtype == reference_frame.image.dtype and _have_similar_ranges(reference_frame.image, moving)
    moving_frame = NormalizedImage(moving, like=reference_frame if has_same_units else None, name="moving")
    if reference_frame.planes.shape != moving_frame.planes.shape:
        raise InputError(
            f"reference and moving differ in shape: {reference_frame.image.shape} and {moving_frame.image.shape}; "
            "crop or convert them to the same size and channel count"
        )
    range_frame = reference_frame if has_same_units else moving_frame
    return [(reference_frame.planes, reference_frame.planes), (moving_frame.planes, range_frame.planes)]


def _have_similar_ranges(reference: Image, moving: Image) -> bool:
    """Return whether the ends of the two robust ranges differ by at most half of the reference's range."""
    samples = [subsample_values(strip_alpha(image)[::4, ::4]) for image in (reference, moving)]
    samples = [sample[np.isfinite(sample)] for sample in samples]
    if not all(sample.size for sample in samples):
        return True
    (low, high), (moving_low, moving_high) = map(compute_robust_range, samples)
    return max(abs(moving_low - low), abs(moving_high - high)) <= (high - low) / 2


def _build_pyramid[Buffer](backend: Backend[Buffer], planes: Planes, range_planes: Planes) -> list[Buffer]:
    """Return the levels, finest first, with 0 to 255 spanning the robust range of `range_planes`."""
    low, high = compute_robust_range(range_planes)
    intensities = planes - low
    intensities *= 255 / (high - low or 1.0)
    intensities.clip(-MAX_INTENSITY, MAX_INTENSITY, out=intensities)
    with backend.activate():
        levels = [backend.blur(backend.upload(intensities), PRESMOOTHING_SIGMA)]
        while min(backend.get_shape(levels[-1])[1:]) >= 2 * MIN_LEVEL_SIZE:
            levels.append(backend.downsample_2x(levels[-1]))
    return levels


def _align_pyramids[Buffer](
    backend: Backend[Buffer], reference_pyramid: list[Buffer], moving_pyramid: list[Buffer]
) -> tuple[list[Planes], list[float]]:
    """Return the moving levels with the reference's intensities, and the translation at the coarsest level."""
    moving_levels = [backend.download(level) for level in moving_pyramid]
    coarsest_index = len(moving_levels) - 1
    small_indices = (index for index, planes in enumerate(moving_levels) if planes[0].size <= MAX_SEARCH_PIXELS)
    search_index = next(small_indices, coarsest_index)
    frames = backend.download(reference_pyramid[search_index]), moving_levels[search_index]
    size_ratio = 2 ** (coarsest_index - search_index)
    translation = estimate_translation(*frames, capture_range=size_ratio)
    if (correction := estimate_intensity_correction(*frames, translation)) is not None:
        gain, offset = correction
        moving_levels = [np.clip(gain * planes + offset, -MAX_INTENSITY, MAX_INTENSITY) for planes in moving_levels]
    return moving_levels, [component / size_ratio for component in translation]


def _solve_coarse_to_fine[Buffer](
    backend: Backend[Buffer], reference_pyramid: list[Buffer], moving_pyramid: list[Buffer], objective: FlowObjective
) -> Buffer:
    """Return the flow at the finest level, starting from the global translation at the coarsest."""
    moving_levels, translation = _align_pyramids(backend, reference_pyramid, moving_pyramid)
    flow = backend.create_constant(translation, *moving_levels[-1].shape[1:])
    for level_index, reference in reversed(list(enumerate(reference_pyramid))):
        if reference is not reference_pyramid[-1]:
            flow = backend.upsample_2x(flow, *backend.get_shape(reference)[1:], gain=2.0)
        source = backend.upload_warp_source(moving_levels[level_index])
        stiffness = backend.compute_edge_weights(reference, EDGE_GRADIENT_SCALE, MIN_EDGE_WEIGHT)
        warp_count, sweep_count = SCHEDULE[min(level_index, len(SCHEDULE) - 1)]
        for _ in range(warp_count):
            flow = backend.refine_flow(reference, source, flow, stiffness, objective, sweep_count)
            flow = backend.apply_separable_median(flow)
    return flow
