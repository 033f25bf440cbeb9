"""Test set loading and synthetic noise."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import patchprior


@dataclass
class BenchmarkData:
    root: Path

    def __post_init__(self):
        self._temporary_directory_handle = tempfile.TemporaryDirectory()
        self.temporary_directory = Path(self._temporary_directory_handle.name)

    def list_image_paths(self, subdirectory):
        return sorted(path for path in (self.root / subdirectory).iterdir() if path.suffix in (".png", ".jpg"))

    def load_images(self, subdirectory, count=None):
        return [patchprior.read_image(path) for path in self.list_image_paths(subdirectory)[:count]]

    def load_timing_image(self):
        """Return a 512x512 grayscale float32 image with noise of sigma 25."""
        return add_gaussian_noise(patchprior.read_image(self.root / "set12/10.png"), 25)


def to_gray(image):
    return image if image.ndim == 2 else np.rint(image[..., :3] @ [0.299, 0.587, 0.114]).astype(np.uint8)


def add_gaussian_noise(image, sigma, seed=0):
    """Return `image` plus white Gaussian noise, as unclipped float32."""
    return (image + np.random.default_rng(seed).normal(0, sigma, image.shape)).astype(np.float32)


def to_uint8(image):
    return np.rint(image.clip(0, 255)).astype(np.uint8)
