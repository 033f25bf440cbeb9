import numpy as np


def compute_psnr(image, truth):
    return 10 * np.log10(255**2 / max(np.mean((image.astype(float) - truth) ** 2), 1e-20))


def add_gaussian_noise(image, sigma, seed=0):
    return (image + np.random.default_rng(seed).normal(0, sigma, image.shape)).astype(np.float32)
