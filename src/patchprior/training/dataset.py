"""The training images, and random crops of them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.paths import quote_path
from patchprior._utils.typing import Array
from patchprior.image.color import to_gray
from patchprior.image.normalization import NormalizedImage
from patchprior.io.reading import open_image
from patchprior.patches.extraction import PatchCorners, extract_patches

MIN_IMAGE_SIZE = 64
TYPICAL_SIGMA = 25.0
SIGMA_RANGE = 2.0, 75.0
"""In 8-bit intensity units."""


class TrainingSet:
    """Images as planes in 0-255, and their luma stacked in one array for fast cropping."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.images = [
            _normalize_image(image, path) for path in paths for image in open_image(path).split_images().values()
        ]
        lumas = [to_gray(planes) for planes in self.images]
        self._shapes = np.array([luma.shape for luma in lumas])
        self._row_offsets = np.cumsum([0, *self._shapes[:-1, 0]])
        max_width = self._shapes[:, 1].max()
        self._atlas = np.concatenate([np.pad(luma, ((0, 0), (0, max_width - luma.shape[1]))) for luma in lumas])
        # Checkpoints store this text, and resume only if it is equal.
        self.description = f"{len(lumas)} pictures, SHA-256 {hashlib.sha256(self._atlas.data).hexdigest()[:16]}"

    def sample_crops(self, count: int, size: int, rng: np.random.Generator) -> Array:
        """Return `(count, size, size)` zero-mean crops, under all eight rotations and reflections."""
        image_indices = rng.integers(len(self._shapes), size=count)
        tops, lefts = rng.integers(self._shapes[image_indices] - size + 1).T.copy()
        corners = PatchCorners(self._row_offsets[image_indices] + tops, lefts)
        crops = extract_patches(self._atlas, corners, size)[0].reshape(-1, size, size)
        symmetries = rng.integers(8, size=count)
        for symmetry in range(1, 8):
            is_selected = symmetries == symmetry
            crops[is_selected] = np.rot90(crops[is_selected], symmetry, (1, 2))[:, :: -1 if symmetry > 3 else 1]
        return crops

    def sample_noisy_pairs(self, count: int, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return noisy and clean crops in units of their noise, and weights that equalize their errors."""
        typical_sigmas = TYPICAL_SIGMA * np.exp(rng.normal(0, 0.4, count))
        log_uniform_sigmas = np.exp(rng.uniform(np.log(SIGMA_RANGE[0]), np.log(SIGMA_RANGE[1]), count))
        sigmas = np.where(rng.random(count) < 0.85, typical_sigmas, log_uniform_sigmas)
        sigmas = sigmas.clip(*SIGMA_RANGE).astype(np.float32)[:, None, None]
        clean = self.sample_crops(count, size, rng) / sigmas
        return clean + rng.standard_normal(clean.shape, np.float32), clean, (sigmas / TYPICAL_SIGMA) ** 0.75


def _normalize_image(image: Array, path: Path) -> Array:
    planes = NormalizedImage(image, name=quote_path(path)).planes
    _, height, width = planes.shape
    if min(height, width) < MIN_IMAGE_SIZE:
        raise InputError(
            f"{quote_path(path)} is {width}x{height}, and training needs at least {MIN_IMAGE_SIZE} pixels on a side; "
            "remove it from the data directory"
        )
    return 255 * planes
