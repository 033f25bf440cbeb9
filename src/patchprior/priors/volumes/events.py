"""Detection of features that belong to one plane, which its neighbors would weaken and receive a part of."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.filters import blur_planes
from patchprior.backends.volume_protocol import CUBE_SIZE, VARIANCE_STRIDE
from patchprior.priors.volumes.fallback import apply_ramp
from patchprior.priors.volumes.stages import FilteredPlane

FILTER_SIGMA = 1.6
"""In pixels: the Gaussian matched filter. It is at least 70% efficient for spots of 0.7 to 4 pixels."""
THRESHOLD = 5.2
"""In standard deviations of the filtered noise, which exceeds it once in five million values."""
CONTEXT_RADIUS = 2
"""In planes: the neighbors that show whether the scene is otherwise steady."""
MIN_SPIKE_RATIO = 3.0
"""Of an event's contrast with the adjacent planes to the change between those and the next. Motion has about 1."""
STEADINESS_SIGMA = 5.0
"""In pixels: the window over which that change is measured."""
MARGIN_SIGMA = 1.5
"""In cells of `CUBE_SIZE` pixels: one detection gives the weight 1 up to this distance."""


class EventResponse(NamedTuple):
    """The matched filter's outputs for one plane, each `(C, H, W)`."""

    noisy: Array
    estimate: Array
    threshold: Array

    @classmethod
    def from_plane(cls, plane: FilteredPlane) -> Self:
        """Filter the input and the estimate of `plane`."""
        source = plane.source
        channel_count, height, width = source.noisy.shape
        border = round(3 * FILTER_SIGMA)
        core = np.s_[:, border:-border, border:-border]
        # Zeros, unlike replicated edges, cannot raise the noise.
        padded = np.zeros((2 * channel_count, height + 2 * border, width + 2 * border), np.float32)
        np.concatenate([source.noisy, plane.estimate], out=padded[core])
        responses = blur_planes(padded, FILTER_SIGMA)[core]
        factors = np.array([THRESHOLD * _compute_filtered_std(table) for table in source.correlation], np.float32)
        # A block's variance is measured around its center.
        rows, columns = (np.maximum(np.arange(length) // VARIANCE_STRIDE - 1, 0) for length in (height, width))
        threshold = (factors[:, None, None] * np.sqrt(source.variance)).take(columns, axis=2).take(rows, axis=1)
        return cls(responses[:channel_count], responses[channel_count:], threshold)


def compute_event_weights(response: EventResponse, context: Sequence[Sequence[EventResponse]]) -> Array | float:
    """Return a weight for each cell, which is 1 around an event, or 0 if there is none.

    An event is what the filter removed although it exceeds the noise, or a spike between steady planes. `context` has
    the earlier and the later planes, nearest first.
    """
    is_event = np.abs(response.noisy - response.estimate) > response.threshold
    if all(context):
        is_event |= _find_spikes(response, context)
    if not is_event.any():
        return 0.0
    _, rows, columns = np.nonzero(is_event)
    cells = np.zeros((1, *(-(-length // CUBE_SIZE) for length in is_event.shape[1:])), np.float32)
    cells[0, rows // CUBE_SIZE, columns // CUBE_SIZE] = 2 * np.pi * MARGIN_SIGMA**2 * np.exp(0.5)
    return apply_ramp(blur_planes(cells, MARGIN_SIGMA)[0], (0.1, 1))


def _find_spikes(response: EventResponse, context: Sequence[Sequence[EventResponse]]) -> Array:
    """Return where the plane departs from both adjacent ones in one direction, far more than those from the next."""
    earlier_contrast, later_contrast = (response.noisy - planes[0].estimate for planes in context)
    spike = np.minimum(np.abs(earlier_contrast), later_contrast * np.sign(earlier_contrast))
    is_spike = spike > response.threshold
    changes = [planes[0].estimate - planes[1].estimate for planes in context if len(planes) > 1]
    if not (changes and is_spike.any()):
        return np.zeros(is_spike.shape, np.bool)
    change_energy = np.square(changes).max(axis=0)
    # In a moving texture, single pixels are steady by chance.
    change_energy = np.maximum(change_energy, blur_planes(change_energy, STEADINESS_SIGMA))
    return np.asarray(is_spike & (np.square(spike) > MIN_SPIKE_RATIO**2 * change_energy))


def _compute_filtered_std(correlation: Array) -> float:
    """Return it for unit variance. Lags that a table omits or a fit misses never make it less than for white noise."""
    lags = np.arange(max(correlation.shape))
    # The filter's autocorrelation, with each positive lag counted for its mirror image too.
    weights = np.where(lags, 2, 1) * np.exp(-np.square(lags / (2 * FILTER_SIGMA)))
    gain = weights[: correlation.shape[0]] @ correlation @ weights[: correlation.shape[1]]
    return float(np.sqrt(max(gain, 1) / np.pi) / (2 * FILTER_SIGMA))
