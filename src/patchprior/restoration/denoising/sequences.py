"""Denoising with neighboring planes: the axis along which they lie, the tiles, and the blend with each plane alone."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.tiling import Tile, plan_tiles
from patchprior._utils.typing import Array, Image, Planes
from patchprior.image.axes import get_plane_axes
from patchprior.image.normalization import Normalization
from patchprior.priors.volumes.block_noise import BlockNoise, describe_block_noise
from patchprior.priors.volumes.fallback import THICK_PLANE_COUNT
from patchprior.priors.volumes.sequence import HALO, MIN_PLANE_SIZE, filter_sequence
from patchprior.priors.volumes.stages import BATCH_LENGTH
from patchprior.restoration.denoising.channel_layout import ChannelLayout
from patchprior.restoration.denoising.pipeline import DenoisingPipeline, DenoisingResult, NoisyGroup

SEQUENCE_ALIGNMENT = BATCH_LENGTH
"""In planes. A part of a sequence that starts on a multiple has the same reference cubes as the whole."""
SEQUENCE_HALO = round_up(HALO, SEQUENCE_ALIGNMENT)
"""In planes: the distance over which a result depends on the input."""
TILE_SIZE = 480
COLOR_TILE_SIZE = 224
"""In pixels. With its halo, a color tile needs about as much memory as a grayscale one."""
TILE_HALO = 32
"""In pixels. It is also the tiles' alignment. The filters' support is wider, but their response there is negligible."""


class SequenceLayout(NamedTuple):
    """The first axis of a stack, factored into the axes before the sequence axis, that axis, and those after it."""

    outer_count: int
    length: int
    inner_count: int
    is_temporal: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        """The three lengths."""
        return self.outer_count, self.length, self.inner_count

    def list_plane_indices(self) -> Array:
        """Return the indices in the stack of each sequence's planes."""
        return np.arange(math.prod(self.shape)).reshape(self.shape).swapaxes(1, 2).reshape(-1, self.length)


def select_sequence_axis(sizes: Mapping[str, int]) -> str | None:
    """Return the one of Z and T that offers more neighboring planes, Z on a tie, or `None` if neither has any."""
    axis = max("ZT", key=lambda name: min(sizes.get(name, 1), THICK_PLANE_COUNT))
    return axis if sizes.get(axis, 1) > 1 else None


def find_sequences(sizes: Mapping[str, int], layout: ChannelLayout) -> SequenceLayout | None:
    """Return the sequences in the stack of an array with these axes, or `None` if BM4D applies to none."""
    axis = select_sequence_axis(sizes)
    if axis is None or min(sizes["Y"], sizes["X"]) < layout.mosaic_period * MIN_PLANE_SIZE:
        return None
    outer_count, inner_count = (
        math.prod(sizes[name] for name in names) for names in get_plane_axes("".join(sizes)).split(axis)
    )
    return SequenceLayout(outer_count, sizes[axis], inner_count, axis == "T")


def plan_sequence_tiles(image_shape: Sequence[int], layout: ChannelLayout) -> list[Tile]:
    """Return the tiles of `(H, W)` or `(H, W, C)` planes. They are the same in memory, for Dask and for streaming."""
    halo = layout.mosaic_period * TILE_HALO
    tile_size = TILE_SIZE
    if layout.has_color_group(image_shape):
        tile_size = COLOR_TILE_SIZE
        if max(image_shape[:2]) <= 2 * (tile_size + halo):  # Each of two tiles along an axis has only one halo.
            tile_size += halo
    return plan_tiles(image_shape[:2], tile_size, halo, halo)


def denoise_sequence(
    images: Sequence[Image],
    pipeline: DenoisingPipeline,
    normalizations: Sequence[Normalization],
    core: range,
    is_temporal: bool,
    on_step: Callable[[], None] = lambda: None,
) -> Iterator[DenoisingResult]:
    """Yield the result for each of `images` whose index is in `core`. The others only serve as neighbors.

    The groups of channels run one after another, since each needs a window of about 1 KB for each pixel of a plane.
    `on_step` is called after each plane of each group.
    """

    def denoise_group(index: int) -> Iterator[DenoisingResult]:
        results = _denoise_group_sequence(images, index, pipeline, normalizations[index], core, is_temporal)
        for _ in core:
            with limit_workers(pipeline.workers):
                result = next(results)
            on_step()
            yield result

    last_index = len(normalizations) - 1
    earlier_groups = [list(denoise_group(index)) for index in range(last_index)]
    for index, *results in zip(core, *earlier_groups, denoise_group(last_index), strict=True):
        yield pipeline.join_groups(results, images[index].shape)


def _denoise_group_sequence(
    images: Sequence[Image],
    group_index: int,
    pipeline: DenoisingPipeline,
    normalization: Normalization,
    core: range,
    is_temporal: bool,
) -> Iterator[DenoisingResult]:
    pending: deque[NoisyGroup] = deque()

    def read_planes() -> Iterator[tuple[Planes, BlockNoise]]:
        for image in images:
            group = pipeline.analyze_group(pipeline.layout.split_groups(image), group_index, normalization)
            pending.append(group)
            shape = group.normalized.planes.shape
            noise = describe_block_noise(group.planes, group.plane_noise, group.estimate, shape[0])
            yield np.broadcast_to(group.planes, shape), noise

    for index, (planes, weights) in enumerate(filter_sequence(read_planes(), len(images), is_temporal)):
        group = pending.popleft()
        if index in core:
            if len(group.planes) < len(planes):
                planes = planes.mean(axis=0, keepdims=True)
            if weights is not None:
                own_planes = pipeline.remove_noise(group)
                planes = own_planes + (1 - weights) * (planes - own_planes)
            yield pipeline.restore_group(group, planes)
