"""BM4D with dense matrices. It imports nothing from the package, so that a change of a constant fails a test."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import fft


class Stage(NamedTuple):
    group_size: int
    radii: tuple
    mean_threshold: float
    detail_threshold: float
    frequency_factor: float
    trajectory_factor: float
    weight_exponent: float
    edge_weight: float
    column_step: int


HARD_THRESHOLD_STAGE = Stage(16, (3, 3, 7), 5.0, 8.5, 1.12, 0.95, 0.5, 0.5, 1)
WIENER_STAGE = Stage(32, (3, 3, 7), 0.4, 0.6, 1.0, 1.0, 1.0, 0.5, 2)
GRID_PHASES = (0, 0), (4, 4), (2, 6), (6, 2), (3, 1), (7, 5), (5, 7), (1, 3)


def build_haar_matrix(size):
    """Return the orthonormal Haar transform, with the mean in row 0."""
    if size == 1:
        return np.ones((1, 1))
    return np.vstack([np.kron(build_haar_matrix(size // 2), [1, 1]), np.kron(np.eye(size // 2), [1, -1])]) / np.sqrt(2)


def list_references(shape, block_shape):
    """Yield the plane, top and left of each reference block."""
    for plane, phases in zip(range(shape[0]), itertools.cycle(GRID_PHASES)):
        tops, lefts = (
            {0, length - size, *range(phase * size // 8, length - size, size)}
            for length, size, phase in zip(shape[1:], block_shape, phases, strict=True)
        )
        yield from itertools.product([plane], tops, lefts)


def trace_trajectory(motion, plane, top, left, shape, block_shape):
    """Return the block's corner in every plane. `motion[z]` is on 8x8 cells, from plane `z - 1` to plane `z`."""
    corners = np.empty((shape[0], 2), int)
    for direction, stop in (-1, -1), (1, shape[0]):
        position = np.array([top, left], float)
        for z in range(plane, stop, direction):
            corners[z] = np.clip(np.floor(position + 0.5), 0, np.subtract(shape[1:], block_shape))
            if z + direction != stop:
                cell = (corners[z] + np.array(block_shape) // 2) // 8
                position += direction * motion[max(z, z + direction), :, *cell]
    return corners


def find_group(guide, trajectory, first_plane, stage):
    """Return the `(first plane, dy, dx)` of the reference cube and its matches, and the voxel indices of each."""
    depth = min(4, len(guide))
    plane_radius, row_radius, column_radius = stage.radii
    starts = range(max(first_plane - plane_radius, 0), min(first_plane + plane_radius, len(guide) - depth) + 1)
    offsets = np.array(
        list(itertools.product(starts, range(-row_radius, row_radius + 1), range(-column_radius, column_radius + 1)))
    )
    z = offsets[:, 0, None, None, None] + np.arange(depth)[:, None, None]
    y = trajectory[z, 0] + offsets[:, 1, None, None, None] + np.arange(4)[:, None]
    x = trajectory[z, 1] + offsets[:, 2, None, None, None] + np.arange(4)
    is_inside = ((y >= 0) & (y < guide.shape[1]) & (x >= 0) & (x < guide.shape[2])).all(axis=(1, 2, 3))
    offsets = offsets[is_inside]
    voxels = np.ravel_multi_index((z[is_inside], y[is_inside], x[is_inside]), guide.shape)
    is_reference = (offsets == (first_plane, 0, 0)).all(axis=1)
    is_compared = (np.arange(depth)[:, None, None] - np.arange(4)) % stage.column_step == 0
    differences = is_compared * (guide.take(voxels) - guide.take(voxels[is_reference]))
    distances = np.square(differences).sum(axis=(1, 2, 3)).astype(np.float32)
    distances[~offsets[:, 1:].any(axis=1)] *= np.float32(stage.trajectory_factor)
    ranks = np.where(is_reference, -1, distances.view(np.int32) >> 12)  # Distances have 11 bits of mantissa.
    order = np.argsort(ranks, stable=True)[: stage.group_size]
    order = order[: 2 ** int(np.log2(len(order)))]
    return offsets[order], voxels[order]


def compute_coefficient_variances(offsets, depth):
    """Return the variance of each coefficient of a group under unit white noise, from its whole basis function."""
    offsets = offsets - offsets.min(axis=0)
    cube_shape = depth, 4, 4
    cube_basis = fft.idctn(np.eye(16 * depth).reshape(-1, *cube_shape), axes=(1, 2, 3), norm="ortho")
    voxels = offsets[:, :, None] + np.indices(cube_shape).reshape(3, -1)
    _, labels = np.unique(
        np.ravel_multi_index(tuple(voxels.swapaxes(0, 1)), voxels.max(axis=(0, 2)) + 1), return_inverse=True
    )
    functions = np.zeros((len(offsets), labels.max() + 1, 16 * depth))
    for function, cube_labels in zip(functions, labels, strict=True):
        function[cube_labels] = cube_basis.reshape(16 * depth, -1).T
    functions = np.tensordot(build_haar_matrix(len(offsets)), functions, 1)
    return np.square(functions).sum(axis=1).reshape(-1, *cube_shape)


def run_stage(noisy, pilot, motion, sigma, stage):
    """Return the hard-thresholding estimate of a `(Z, Y, X)` array, or the Wiener estimate if there is a `pilot`."""
    depth = min(4, len(noisy))
    sums = np.zeros(noisy.size)
    weights = np.zeros(noisy.size)
    taps = [stage.edge_weight, 1, 1, stage.edge_weight]
    window = np.einsum("z,y,x->zyx", taps if depth == 4 else np.ones(depth), taps, taps)
    guide = noisy if pilot is None else pilot
    for plane, top, left in list_references(noisy.shape, (4, 4)):
        trajectory = trace_trajectory(motion, plane, top, left, noisy.shape, (4, 4))
        offsets, voxels = find_group(guide, trajectory, np.clip(plane - 1, 0, len(noisy) - depth), stage)
        haar = build_haar_matrix(len(voxels))
        spectrum, guide_spectrum = (
            np.tensordot(haar, fft.dctn(values.take(voxels), axes=(1, 2, 3), norm="ortho"), 1)
            for values in (noisy, guide)
        )
        thresholds = sigma**2 * compute_coefficient_variances(offsets, depth)
        thresholds *= stage.frequency_factor ** (np.indices((depth, 4, 4)).sum(axis=0) / 3)
        thresholds[0] *= stage.mean_threshold
        thresholds[1:] *= stage.detail_threshold
        energy = np.square(guide_spectrum)
        gains = 1.0 * (energy > thresholds) if pilot is None else energy / (energy + thresholds)
        gains[0, 0, 0, 0] = 1
        cubes = fft.idctn(np.tensordot(haar.T, gains * spectrum, 1), axes=(1, 2, 3), norm="ortho")
        weight = window * np.square(gains).sum() ** -stage.weight_exponent
        np.add.at(sums, voxels, weight * cubes)
        np.add.at(weights, voxels, weight)
    return (sums / weights).reshape(noisy.shape)


def filter_tubes(noisy, pilot, motion, sigma):
    """Return `pilot`, replaced by a 3-D Wiener filter where a tube of 12 blocks along the motion is sparse."""
    depth = min(12, len(noisy))
    sums = np.zeros(noisy.shape)
    weights = np.zeros(noisy.shape)
    window = np.outer(np.kaiser(8, 1.5), np.kaiser(8, 1.5))
    for plane, top, left in list_references(noisy.shape, (8, 16)):
        trajectory = trace_trajectory(motion, plane, top, left, noisy.shape, (8, 16))
        z = np.clip(plane - (depth - 1) // 2, 0, len(noisy) - depth) + np.arange(depth)[:, None, None]
        for offset in 0, 8:
            tube = z, trajectory[z, 0] + np.arange(8)[:, None], trajectory[z, 1] + offset + np.arange(8)
            energy = np.square(fft.dctn(pilot[tube], norm="ortho"))
            gains = energy / (energy + 0.7 * sigma**2)
            gains[0, 0, 0] = 1
            mean_gain = (0.1 * gains[0].sum() + gains[1:].sum()) / gains.size
            estimate = fft.idctn(gains * fft.dctn(noisy[tube], norm="ortho"), norm="ortho")
            share = np.clip(2 - 2 * mean_gain / 0.035, 0, 1)
            sums[tube] += window / mean_gain * (share * estimate + (1 - share) * pilot[tube])
            weights[tube] += window / mean_gain
    return sums / weights
