import itertools

import numpy as np


def denoise_nlm(planes, sigma, *, patch_size=5, radius=10, window="square", falloff=None, bandwidth=0.55):
    """Accumulate every weighted candidate patch into its query patch, by explicit loops."""
    _, height, width = planes.shape
    patch_radius = patch_size // 2
    border = 2 * patch_radius + radius
    padded = np.pad(planes.astype(float), [(0, 0), (border, border), (border, border)], "symmetric")
    image_mask = np.pad(np.ones((height, width)), border)
    values = np.zeros_like(padded)
    weights = np.zeros_like(image_mask)

    def get_patch_slices(y, x):
        return np.s_[
            ...,
            border + y - patch_radius : border + y + patch_radius + 1,
            border + x - patch_radius : border + x + patch_radius + 1,
        ]

    for dy, dx in itertools.product(range(-radius, radius + 1), repeat=2):
        if window == "disc" and dy**2 + dx**2 > radius**2:
            continue
        gain = np.exp(-(dy**2 + dx**2) / (2 * falloff**2)) if falloff else 1
        for y, x in itertools.product(
            range(-patch_radius, height + patch_radius), range(-patch_radius, width + patch_radius)
        ):
            query = get_patch_slices(y, x)
            candidate = get_patch_slices(y + dy, x + dx)
            excess_mse = max(np.mean((padded[query] - padded[candidate]) ** 2) - 2 * sigma**2, 0)
            weight = gain * np.exp(-excess_mse / (bandwidth * sigma) ** 2) * image_mask[candidate]
            values[query] += weight * padded[candidate]
            weights[query] += weight
    interior = np.s_[..., border : border + height, border : border + width]
    return values[interior] / weights[interior]
