"""BM4D on a sequence of planes: motion, three stages, and the weights of each plane's own result."""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.filters import blur_planes
from patchprior.backends.volume_protocol import CUBE_SIZE, SequencePlane
from patchprior.image.color import from_opponent, to_opponent
from patchprior.priors.volumes.block_noise import MIN_VARIANCE, BlockNoise
from patchprior.priors.volumes.events import CONTEXT_RADIUS, EventResponse, compute_event_weights
from patchprior.priors.volumes.fallback import (
    FEATURELESS_WEIGHT,
    NoiseDetail,
    compute_coarse_change_weight,
    compute_risk_weights,
    compute_shared_noise_weight,
    compute_thin_sequence_weight,
    measure_featurelessness,
)
from patchprior.priors.volumes.motion import MotionPyramid, estimate_motion
from patchprior.priors.volumes.parameters import TEMPORAL_STAGES, VOLUME_STAGES, Stages
from patchprior.priors.volumes.stages import FilteredPlane, run_stage

HALO = max(VOLUME_STAGES.halo, TEMPORAL_STAGES.halo) + CONTEXT_RADIUS + 1
"""In planes: the distance over which a result depends on the input."""
MIN_PLANE_SIZE = 16
"""In pixels along each axis. A smaller plane has too few cubes to match, or to measure their motion."""


class SequenceEstimate(NamedTuple):
    """BM4D's result for one plane."""

    planes: Planes
    fallback_weights: Array | None
    """`(H, W)`: the weight of the plane's own result against `planes`, or `None` if it is 0 throughout."""


def filter_sequence(
    noisy: Iterable[tuple[Planes, BlockNoise]], plane_count: int, is_temporal: bool
) -> Iterator[SequenceEstimate]:
    """Filter `plane_count` planes with one channel or three RGB channels, reading about 40 planes ahead."""
    stages = TEMPORAL_STAGES if is_temporal else VOLUME_STAGES
    results = _run_stages(_add_motion(noisy, is_temporal), plane_count, stages)
    for estimate, cell_weights in _add_fallback_weights(results, compute_thin_sequence_weight(plane_count)):
        planes = from_opponent(estimate) if len(estimate) == 3 else estimate
        yield SequenceEstimate(planes, _expand_cells(cell_weights, planes.shape[1:]) if cell_weights.any() else None)


def _run_stages(planes: Iterable[SequencePlane], plane_count: int, stages: Stages) -> Iterator[FilteredPlane]:
    """Yield the estimates of the tubes, with the risks of the Wiener-filtered cubes."""
    risks: deque[Array] = deque()

    def filter_cubes() -> Iterator[SequencePlane]:
        pilots = map(FilteredPlane.to_next_stage, run_stage(planes, plane_count, stages.hard_threshold))
        for result in run_stage(pilots, plane_count, stages.wiener):
            risks.append(result.risks)
            yield result.to_next_stage()

    for result in run_stage(filter_cubes(), plane_count, stages.tube):
        yield result._replace(risks=risks.popleft())


def _add_motion(noisy: Iterable[tuple[Planes, BlockNoise]], is_temporal: bool) -> Iterator[SequencePlane]:
    previous = None
    for planes, noise in noisy:
        channels = to_opponent(planes) if len(planes) == 3 else planes
        pyramid = MotionPyramid.from_plane(channels[0])
        yield SequencePlane(channels, *noise, estimate_motion(pyramid, previous or pyramid, is_temporal))
        previous = pyramid


def _slide_context[T](items: Iterable[T], radius: int) -> Iterator[tuple[T, list[T], list[T]]]:
    """Yield each item, with up to `radius` earlier and later ones, nearest first."""
    iterator = iter(items)
    earlier: deque[T] = deque(maxlen=radius)
    later = deque(itertools.islice(iterator, radius))
    while later:
        later.extend(itertools.islice(iterator, 1))
        item = later.popleft()
        yield item, list(earlier), list(later)
        earlier.appendleft(item)


class _PlaneEvidence(NamedTuple):
    estimate: Planes
    weights: Array
    """In each cell, from the plane alone."""
    pair_weight: float
    """Of this plane and the previous one."""
    response: EventResponse


def _collect_evidence(results: Iterable[FilteredPlane], min_weight: float) -> Iterator[_PlaneEvidence]:
    previous: tuple[SequencePlane, NoiseDetail] | None = None
    for result in results:
        source = result.source
        is_noise_free = source.variance.max() <= MIN_VARIANCE
        featurelessness = measure_featurelessness(result)
        plane_weight = max(float(is_noise_free), min_weight, FEATURELESS_WEIGHT * featurelessness)
        weights = np.maximum(compute_risk_weights(result), plane_weight)
        detail = NoiseDetail.from_plane(source)
        pair_weight = 0.0
        if previous is not None:
            pair_weight = compute_shared_noise_weight(detail, previous[1], source.motion)
            if featurelessness:
                pair_weight = max(pair_weight, featurelessness * compute_coarse_change_weight(source, previous[0]))
        yield _PlaneEvidence(result.estimate, weights, pair_weight, EventResponse.from_plane(result))
        previous = source, detail


def _add_fallback_weights(results: Iterable[FilteredPlane], min_weight: float) -> Iterator[tuple[Planes, Array]]:
    """Yield each estimate with its weight in each cell. An event applies to the adjacent planes too."""
    planes_with_events = (
        (plane, compute_event_weights(plane.response, [[other.response for other in planes] for planes in context]))
        for plane, *context in _slide_context(_collect_evidence(results, min_weight), CONTEXT_RADIUS)
    )
    for (plane, events), earlier, later in _slide_context(planes_with_events, 1):
        pair_weights = [plane.pair_weight, *(other.pair_weight for other, _ in later)]
        event_weights = [events, *(other_events for _, other_events in earlier + later)]
        yield plane.estimate, functools.reduce(np.maximum, [*pair_weights, *event_weights], plane.weights)


def _expand_cells(cell_weights: Array, shape: tuple[int, ...]) -> Array:
    weights = cell_weights.repeat(CUBE_SIZE, axis=0).repeat(CUBE_SIZE, axis=1)[: shape[0], : shape[1]]
    # Blurring the complement keeps a weight of 1 exact.
    return np.asarray(1 - blur_planes(1 - weights[None], CUBE_SIZE / 2)[0])
