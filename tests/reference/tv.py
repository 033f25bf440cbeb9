import numpy as np
from scipy import optimize


def compute_neighbor_differences(planes):
    padded = np.pad(planes, [(0, 0), (1, 1), (1, 1)], "edge")
    return np.array([padded[:, 1:-1, 2:], padded[:, 1:-1, :-2], padded[:, 2:, 1:-1], padded[:, :-2, 1:-1]]) - planes


def compute_squared_gradient(planes):
    """Half the sum of squared differences to the four neighbors, over all planes."""
    return (compute_neighbor_differences(planes) ** 2).sum(axis=(0, 1)) / 2


def compute_total_variation(planes, epsilon):
    """The mean of the upwind and downwind gradient magnitudes, under a Euclidean norm over the planes."""
    differences = compute_neighbor_differences(planes)
    upwind, downwind = (np.sqrt((np.maximum(sign * differences, 0) ** 2).sum(axis=0) + epsilon**2) for sign in (1, -1))
    return np.linalg.norm((upwind + downwind) / 2, axis=0).sum()


def denoise_tv(noisy, weight):
    """Minimize the slightly smoothed objective with L-BFGS."""

    def compute_objective(values):
        planes = values.reshape(noisy.shape)
        return ((planes - noisy) ** 2).sum() / 2 + weight * compute_total_variation(planes, 1e-4)

    options = {"maxfun": 10**6, "ftol": 1e-13}
    result = optimize.minimize(compute_objective, noisy.ravel(), method="L-BFGS-B", options=options)
    return result.x.reshape(noisy.shape)
