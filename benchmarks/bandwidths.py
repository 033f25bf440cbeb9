"""Grid search for each window's NLM bandwidth at sigma 15, on training images. The optima are the defaults."""

from functools import partial

from benchmarks.data import to_gray
from benchmarks.measurement import compute_mean_psnr
from patchprior import NonLocalMeans

# Window name -> (NonLocalMeans settings, candidate bandwidths, stride through the training images).
WINDOWS = {
    "local": ({}, (0.45, 0.5, 0.55, 0.6, 0.65), 5),
    "adaptive": ({"radius": "adaptive", "data_range": 255}, (0.5, 0.55, 0.6, 0.65), 10),
    **{f"disc of {radius}": ({"radius": radius, "window": "disc"}, (0.7, 0.8, 0.9, 1.0), 5) for radius in (3, 4, 5, 6)},
    "201x201": ({"radius": 100}, (0.2, 0.25, 0.3, 0.4), 25),
    "global": ({"radius": "whole"}, (0.15, 0.2, 0.25, 0.3, 0.4), 25),
}


def run(data):
    images = [to_gray(image) for image in data.load_images("bsd300/train")]
    for name, (settings, bandwidths, image_stride) in WINDOWS.items():
        priors = {
            bandwidth: partial(NonLocalMeans(bandwidth=bandwidth, **settings), sigma=15) for bandwidth in bandwidths
        }
        psnr_cells = (
            f"{bandwidth}: {compute_mean_psnr(prior, images[::image_stride], 15):.3f}"
            for bandwidth, prior in priors.items()
        )
        yield f"{name}, {len(images[::image_stride])} images", ", ".join(psnr_cells)
