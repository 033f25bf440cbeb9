"""Endpoint error and speed of optical flow against DeepFlow."""

import cv2
import numpy as np
from scipy import ndimage

import patchprior
from benchmarks.data import to_gray, to_uint8
from benchmarks.measurement import format_speed_row

MAX_VALID_ERROR = 1e3  # Pixels; Middlebury marks unknown ground truth with larger values.


def estimate_deepflow(reference, moving):
    return cv2.optflow.createOptFlow_DeepFlow().calc(reference, moving, None)


def synthesize_layered_scene(images, motion, rng):
    """Return two frames and their flow: a background and elliptical layers, each under its own affine motion."""
    points = np.moveaxis(np.mgrid[:321, :481][::-1], 0, -1).astype(float)
    center = points.mean(axis=(0, 1))
    reference = np.zeros((321, 481))
    moving = np.zeros((321, 481))
    flow = np.zeros_like(points)
    for layer, image in enumerate(images):
        texture = (image if image.shape[0] == 321 else image.T).astype(float)
        matrix = np.eye(2) + rng.normal(0, 0.004 * motion, (2, 2))
        shift = rng.normal(0, 0.7 * motion, 2)
        source_points = (points - center - shift) @ np.linalg.inv(matrix).T + center
        ellipse_center = rng.uniform([80, 60], [400, 260])
        radii = rng.uniform(30, 100, 2) * (1 if layer else 100)
        signed_distances = (
            (1 - np.linalg.norm((coordinates - ellipse_center) / radii, axis=2)) * radii.mean()
            for coordinates in (points, source_points)
        )
        alpha, warped_alpha = ((signed_distance + 0.5).clip(0, 1) for signed_distance in signed_distances)
        reference += alpha * (texture - reference)
        warped_texture = ndimage.map_coordinates(
            texture, [source_points[..., 1], source_points[..., 0]], mode="reflect"
        )
        moving += warped_alpha * (warped_texture - moving)
        flow[alpha > 0.5] = ((points - center) @ matrix.T + center + shift - points)[alpha > 0.5]
    frames = reference, moving * rng.uniform(0.96, 1.04)
    return *(to_uint8(frame + rng.normal(0, 1.5, frame.shape)) for frame in frames), flow


def format_error_row(label, scenes):
    def compute_mean_error(estimate_flow):
        error_maps = (
            np.linalg.norm(estimate_flow(reference, moving) - truth, axis=2) for reference, moving, truth in scenes
        )
        return np.mean([error_map[error_map < MAX_VALID_ERROR].mean() for error_map in error_maps])

    our_error = compute_mean_error(patchprior.optical_flow)
    peer_error = compute_mean_error(estimate_deepflow)
    return (
        f"End-point error, {label}; DeepFlow",
        f"{our_error:.3f} px",
        f"{peer_error:.3f} px",
        f"{our_error / peer_error:.2f} of its error",
    )


def run(data):
    scenes = []
    for scene_directory in sorted((data.root / "middlebury").glob("*/")):
        frames = (to_gray(patchprior.read_image(scene_directory / f"frame1{index}.png")) for index in (0, 1))
        scenes.append((*frames, patchprior.read_flow(scene_directory / "flow10.flo")))
    yield format_error_row(f"{len(scenes)} Middlebury scenes", scenes)
    images = [to_gray(image) for image in data.load_images("bsd300/test", 48)]
    rng = np.random.default_rng(0)
    for motion in (2, 6, 12):
        synthetic = [synthesize_layered_scene(images[offset : offset + 4], motion, rng) for offset in range(0, 48, 4)]
        yield format_error_row(f"12 synthetic scenes with motion of about {motion} px", synthetic)
    yield format_speed_row(
        "All the Middlebury scenes; DeepFlow",
        lambda: [patchprior.optical_flow(reference, moving) for reference, moving, _ in scenes],
        lambda: [estimate_deepflow(reference, moving) for reference, moving, _ in scenes],
        burst_seconds=0.5,
    )
