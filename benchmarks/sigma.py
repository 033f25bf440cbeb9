"""Relative error of `estimate_sigma`."""

import numpy as np

import patchprior
from benchmarks.data import add_gaussian_noise, to_uint8


def run(data):
    images = data.load_images("bsd68")
    for sigma in (5, 10, 15, 25, 50, 75):
        noisy_images = [add_gaussian_noise(image, sigma, seed) for seed, image in enumerate(images)]
        float_error, clipped_error = (
            np.median([abs(patchprior.estimate_sigma(image) / sigma - 1) for image in input_images])
            for input_images in (noisy_images, map(to_uint8, noisy_images))
        )
        yield f"Median error on BSD68, sigma {sigma}", f"{float_error:.1%}; clipped to uint8, {clipped_error:.1%}"
