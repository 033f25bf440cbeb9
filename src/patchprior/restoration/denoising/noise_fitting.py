"""The noise model of an image, or of several from one camera."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.tiling import plan_tiles
from patchprior._utils.typing import Image
from patchprior.image.arrays import as_image, as_image_list, drop_duplicate_planes, subsample_list
from patchprior.image.data import ImageData
from patchprior.image.metadata import BayerPattern, ChannelMode
from patchprior.image.normalization import NormalizedImage
from patchprior.noise.blind import estimate_noise
from patchprior.noise.fitting import CellSample, fit_noise_model, sample_cells
from patchprior.noise.model import NoiseModel
from patchprior.restoration.denoising.channel_layout import ChannelLayout

MAX_SAMPLED_PIXELS = 2_500_000
"""Larger inputs are sampled by tiles."""
SAMPLED_TILE_SIZE = 384


def fit_noise(
    images: ArrayLike | Iterable[ArrayLike],
    *,
    channels: ChannelMode = "auto",
    bayer: BayerPattern | None = None,
    workers: int | None = None,
) -> NoiseModel:
    """Estimate the level, the dependence on brightness and the spatial correlation of noise.

    A network predicts the noise's spectrum throughout the image, and the model is fitted robustly to that map.
    Impulses are excluded.

    Parameters
    ----------
    images : array_like or iterable of array_like
        An image, or images from one camera at one setting. Of a long list, 16 evenly spaced images are used.
    channels, bayer, workers : optional
        As in `denoise`.

    Returns
    -------
    NoiseModel
        In the images' units. `denoise` accepts it as `noise`, with any prior.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (128, 128))
    >>> round(patchprior.fit_noise(noisy).white_sigma, -1)
    10.0
    """
    layout = ChannelLayout(channels, bayer)
    has_channels = channels == "independent" or isinstance(images, ImageData)
    planes = [as_image(image, has_channels=has_channels) for image in subsample_list(as_image_list(images))]
    if isinstance(images, ImageData):
        layout = layout.resolve(images)
    layout.validate_alpha(planes)
    unpacked_images = list(map(layout.unpack, planes))
    formats = {(image.shape[2:], image.dtype.name) for image in unpacked_images}
    if len(formats) != 1:
        raise InputError(f"images must be one or more images with equal channel counts and dtypes; got {formats}")
    with limit_workers(workers):
        indices = layout.get_channel_slices(unpacked_images[0])
        return NoiseModel.concatenate([_fit_group([image[index] for image in unpacked_images]) for index in indices])


def _fit_group(images: list[Image]) -> NoiseModel:
    """Return the model of one channel, or of three color channels."""
    first = NormalizedImage(images[0])
    samples: list[CellSample] = []
    for index, image in enumerate(images):
        normalized = NormalizedImage(image, like=first) if index else first
        samples += _sample_image(normalized, MAX_SAMPLED_PIXELS // len(images))
    # Grayscale that is stored as RGB does not show the noise of true color images.
    channel_count = max(len(sample.brightness) for sample in samples)
    noise = fit_noise_model([sample for sample in samples if len(sample.brightness) == channel_count])
    return noise.expand_channels(len(first.planes)).rescale(first.scale, first.offset)


def _sample_image(normalized: NormalizedImage, max_pixel_count: int) -> Iterator[CellSample]:
    planes = drop_duplicate_planes(normalized.planes)
    tile_size = max(planes.shape) if planes[0].size <= max_pixel_count else SAMPLED_TILE_SIZE
    tiles = plan_tiles(planes.shape[1:], tile_size)
    tile_count = min(math.ceil(max_pixel_count / SAMPLED_TILE_SIZE**2), len(tiles))
    # A random sample cannot alias with the rows of tiles.
    for index in np.random.default_rng(0).permutation(len(tiles))[:tile_count]:
        region = slice(None), *tiles[index].source
        missing_mask = None if normalized.ignored_mask is None else normalized.ignored_mask[region]
        yield sample_cells(estimate_noise(planes[region]), missing_mask)
