"""Removing any modeled noise with a denoiser for white Gaussian noise: stabilize, whiten, denoise and invert."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from patchprior._utils.parallelism import map_parallel
from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu.filters import blur_planes
from patchprior.image.color import from_opponent, to_opponent
from patchprior.image.resampling import resize_planes
from patchprior.noise.anscombe import AnscombeTransform
from patchprior.noise.cells import compute_cell_means
from patchprior.noise.model import ChannelNoise, LagTable, NoiseModel
from patchprior.noise.spectrum import compute_power_spectrum

type Denoiser = Callable[[Planes, float], Planes]

MAX_GRAY_WHITENING_GAIN = 20.0
MAX_COLOR_WHITENING_GAIN = 10.0
"""The largest ratio between the gains that whitening applies to two frequencies."""
BIAS_WINDOW_SIGMA = 4.0
"""In cells of 8x8 pixels."""
MIN_BIAS_NORMALIZER = 0.1
"""The squared weight at 1.15 photons per pixel. The correction fades out above that count."""
MIN_RELATIVE_NOISE = 1e-7
"""Of the image's range. float32 resolves no less."""


def denoise_stabilized(planes: Planes, noise: NoiseModel, denoise: Denoiser) -> Planes:
    """Remove `noise`, which has one entry for each plane and is in their units. `denoise` gets planes near 0-1."""
    is_noisy = [max(abs(channel.gain), channel.read_noise) > MIN_RELATIVE_NOISE for channel in noise.channels]
    if not all(is_noisy):
        denoised = planes.copy()
        for index in np.flatnonzero(is_noisy).tolist():
            denoised[index] = denoise_stabilized(planes[index, None], NoiseModel([noise.channels[index]]), denoise)[0]
        return denoised
    transforms = [AnscombeTransform(channel) if channel.gain else None for channel in noise.channels]
    stabilized = np.empty_like(planes)
    for target, plane, transform, channel in zip(stabilized, planes, transforms, noise.channels, strict=True):
        target[:] = transform.forward(plane) if transform else plane / channel.read_noise
    if noise.is_white:
        stabilized -= _compute_residual(stabilized, denoise)
    else:
        covariances = noise.opponent or [channel.correlation for channel in noise.channels]
        stabilized -= _compute_whitened_residual(stabilized, covariances, noise.opponent is not None, denoise)
    for target, plane, transform, channel in zip(stabilized, planes, transforms, noise.channels, strict=True):
        target[:] = transform.inverse(target) if transform else target * channel.read_noise
        if channel.gain > 0:
            target += _compute_low_count_bias(plane, target, channel)
    return stabilized


def _compute_low_count_bias(noisy: Array, denoised: Array, noise: ChannelNoise) -> Array:
    """Return the regional mean of the residual, in regions with about one photon per pixel or fewer.

    There, stabilized noise is far from Gaussian, so that a nonlinear denoiser does not preserve its mean.
    """
    photon_variance = np.square(noise.sigma(compute_cell_means(denoised)) / noise.gain)
    weights = np.exp(-photon_variance, dtype=np.float32)
    moments = np.stack([weights * compute_cell_means(noisy - denoised), np.square(weights)])
    weighted_residual, normalizer = blur_planes(moments, BIAS_WINDOW_SIGMA)
    bias = weights * weighted_residual / np.maximum(normalizer, MIN_BIAS_NORMALIZER)
    return np.asarray(resize_planes(bias[None], denoised.shape, "bilinear")[0])


def _compute_residual(planes: Planes, denoise: Denoiser) -> Planes:
    """Return what `denoise` removes from planes that have white noise of unit variance."""
    span = float(np.ptp(planes)) or 1.0
    scaled = (planes - planes.min()) / np.float32(span)
    return np.asarray((scaled - denoise(scaled, 1 / span)) * np.float32(span))


def _compute_whitened_residual(
    planes: Planes, covariances: Sequence[LagTable], is_opponent: bool, denoise: Denoiser
) -> Planes:
    """Divide each DCT coefficient by its noise amplitude before denoising, and multiply the residual by it after."""
    powers = np.array([compute_power_spectrum(covariance, planes.shape[1:]) for covariance in covariances])
    max_gain = MAX_COLOR_WHITENING_GAIN if len(planes) == 3 else MAX_GRAY_WHITENING_GAIN
    amplitudes = np.sqrt(np.maximum(powers, max(powers.max(), 1e-12) / max_gain**2, out=powers), out=powers)

    def apply_amplitudes(values: Planes, operation: np.ufunc) -> Planes:
        filtered = to_opponent(values) if is_opponent else values

        def filter_plane(index: int) -> None:
            filtered[index] = scipy.fft.idctn(operation(scipy.fft.dctn(filtered[index]), amplitudes[index]))

        map_parallel(filter_plane, range(len(filtered)))
        return from_opponent(filtered) if is_opponent else filtered

    centered = planes - planes.mean(axis=(1, 2), keepdims=True)
    return apply_amplitudes(_compute_residual(apply_amplitudes(centered, np.divide), denoise), np.multiply)
