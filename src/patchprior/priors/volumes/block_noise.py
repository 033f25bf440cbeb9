"""The noise of one plane in BM4D's terms: a variance for each block, and a correlation for each channel."""

from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.filters import blur_planes
from patchprior.backends.noise_map import CELL_SIZE, CHANNEL_ENTRIES
from patchprior.backends.volume_protocol import VARIANCE_STRIDE
from patchprior.image.color import OPPONENT_MATRIX
from patchprior.noise.blind import NoiseEstimate
from patchprior.noise.model import NoiseModel
from patchprior.noise.prediction import predict_noise_map
from patchprior.noise.stabilization import MIN_RELATIVE_NOISE

MIN_VARIANCE = np.float32(MIN_RELATIVE_NOISE**2)
BRIGHTNESS_SIGMA = 2.0
"""In pixels: the window over which a block's brightness is measured. It is about as wide as the block."""
LEVEL_CORRECTION_SIGMA = 3.0
"""In cells of the noise map: the window over which the map corrects the model."""


class BlockNoise(NamedTuple):
    """The fields of `SequencePlane` that describe noise."""

    variance: Array
    correlation: list[Array]


def describe_block_noise(
    planes: Planes, noise: NoiseModel, estimate: NoiseEstimate | None, channel_count: int
) -> BlockNoise:
    """Describe the noise of `planes` in `channel_count` channels. One plane in three is grayscale stored as RGB.

    `noise` is in the units of `planes`, and `estimate` is what it was fitted to, unless it was given.
    """
    channels = noise.broadcast_channels(len(planes))
    shape = planes[:, ::VARIANCE_STRIDE, ::VARIANCE_STRIDE].shape
    if any(channel.gain for channel in channels):
        # A block's center is 1.5 pixels from its corner.
        centered = np.pad(blur_planes(planes, BRIGHTNESS_SIGMA)[:, 2:, 2:], [(0, 0), (0, 2), (0, 2)], "edge")
        brightness = centered[:, ::VARIANCE_STRIDE, ::VARIANCE_STRIDE]
        variance = np.square([channel.sigma(plane) for channel, plane in zip(channels, brightness, strict=True)])
    else:
        variance = np.square([[[channel.read_noise]] for channel in channels])
    if estimate is not None and not (noise.white_sigma is not None and estimate.is_stationary):
        cell_indices = [np.arange(length) * VARIANCE_STRIDE // CELL_SIZE for length in shape[1:]]
        variance = variance * _compute_level_correction(noise, estimate)[np.ix_(*cell_indices)]
    correlation = [np.array(channels[0].correlation)] * channel_count
    if len(planes) < channel_count:
        variance = variance * np.reshape([3, 0, 0], (3, 1, 1))
    elif noise.opponent is not None and channel_count == 3:
        variance = variance.mean(axis=0) * np.reshape([table[0][0] for table in noise.opponent], (3, 1, 1))
        correlation = [np.divide(table, table[0][0]) for table in noise.opponent]
    elif channel_count == 3:
        variance = np.einsum("oc,cyx->oyx", np.square(OPPONENT_MATRIX), variance)
    variance = np.maximum(variance, MIN_VARIANCE, dtype=np.float32)
    return BlockNoise(np.broadcast_to(variance, (channel_count, *shape[1:])), correlation)


def _compute_level_correction(noise: NoiseModel, estimate: NoiseEstimate) -> Array:
    """Return the smoothed ratio of the estimated variance to the model's, which ignores the position in the plane."""
    noise_maps = estimate.noise_map, predict_noise_map(estimate.planes, noise)
    energies = np.array([np.square(noise_map[CHANNEL_ENTRIES]).mean(axis=0) for noise_map in noise_maps])
    estimated, predicted = blur_planes(energies * estimate.is_informative, LEVEL_CORRECTION_SIGMA) + MIN_VARIANCE
    return np.asarray(estimated / predicted)
