"""Clean volumes and time series, with values in about 0-1."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import patchprior
from benchmarks.data import to_gray


def load_nuclei(data):
    """Return a 32x96x96 crop, scaled so that its 99.9th percentile is 1."""
    crop = patchprior.open_image(data.root / "volumes/nuclei.tif").data[14:46, 16:112, 16:112].astype(float)
    return crop / np.percentile(crop, 99.9)


def make_phantom(seed=0, size=64):
    """Return overlapping ellipsoids with sharp edges, curved filaments and beads."""
    rng = np.random.default_rng(seed)
    coordinates = np.moveaxis(np.indices((size,) * 3), 0, -1)
    volume = np.full((size,) * 3, 0.1)
    for radius in np.geomspace(size / 2.5, size / 16, 14):
        radii = radius * rng.uniform(0.6, 1.2, 3)
        offsets = (coordinates - rng.uniform(0.2, 0.8, 3) * size) @ Rotation.random(rng=rng).as_matrix()
        coverage = np.clip(0.5 + (1 - np.linalg.norm(offsets / radii, axis=-1)) * radii.mean(), 0, 1)
        volume += coverage * (rng.uniform(0.1, 0.8) - volume)
    lines = np.zeros_like(volume)
    for _ in range(6):
        directions = ndimage.gaussian_filter1d(rng.normal(size=(3, 8 * size)), size, axis=1)
        path = rng.uniform(0, size, (3, 1)) + np.cumsum(directions / np.linalg.norm(directions, axis=0), axis=1) / 4
        np.add.at(lines, tuple(path.astype(int) % size), 0.6)
    lines[*rng.integers(size, size=(3, 30))] += 8
    return np.minimum(volume + ndimage.gaussian_filter(lines, 1), 1)


def make_moving_scene(background, foreground, seed=0, frame_count=30, size=160):
    """Return a camera's pan, rotation and zoom over one photograph, with a disc of another moving in front of it."""
    rng = np.random.default_rng(seed)
    coordinates = np.indices((size, size)) - size / 2
    pan_angle, disc_angle = rng.uniform(0, 2 * np.pi, 2)
    pan_velocity = rng.uniform(1, 3.5) * np.array([np.sin(pan_angle), np.cos(pan_angle)])
    disc_velocity = rng.uniform(1, 3.5) * np.array([np.sin(disc_angle), np.cos(disc_angle)])

    def sample_image(image, offsets):
        positions = offsets + np.reshape(image.shape[:2], (2, 1, 1)) / 2
        return ndimage.map_coordinates(to_gray(image) / 255, positions, mode="reflect")

    frames = []
    for time in np.arange(frame_count) - frame_count / 2:
        rotation = Rotation.from_euler("z", 0.003 * time).as_matrix()[:2, :2] * 1.002**time
        frame = sample_image(background, np.tensordot(rotation, coordinates, 1) + time * pan_velocity[:, None, None])
        disc_offsets = coordinates - time * disc_velocity[:, None, None]
        coverage = np.clip(size / 5 - np.hypot(*disc_offsets), 0, 1)
        frames.append(frame + coverage * (sample_image(foreground, disc_offsets) - frame))
    return np.array(frames)
