"""Test stacks, and a prior that needs no compilation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from patchprior import Prior, denoise, open_image

PLANE_SHAPE = 40, 48
PLANE_BYTES = 2 * 40 * 48


@dataclass(frozen=True)
class GammaBlur(Prior):
    """It is nonlinear, so its result depends on the normalization."""

    size: int = 3

    def denoise_planes(self, planes, sigma):
        return np.sqrt(ndimage.uniform_filter(planes**2, self.size, axes=(1, 2)))


def make_stack(plane_count, plane_shape=PLANE_SHAPE):
    """Return a drifting pattern, whose brightness and noise rise along the stack."""
    z, y, x = np.indices((plane_count, *plane_shape))
    clean = 500 + (100 + 5 * z) * np.sin((x + z / 2) / 5) * np.cos(y / 7) + 10 * z
    return clean + np.random.default_rng(0).normal(0, 20 + z % 7)


def denoise_in_memory(path, sigma=20, prior=None, **options):
    return denoise(open_image(path), sigma, prior or GammaBlur(), **options)


def list_files():
    return sorted(path.name for path in Path().iterdir())
