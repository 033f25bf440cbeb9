"""Idealization with an external network, and the method's own orientation bias."""

import time

import numpy as np
from scipy import ndimage

import patchprior
from benchmarks.dncnn import export_dncnn_onnx, load_dncnn_module
from benchmarks.idealize import format_validation_row, load_standard_crops
from benchmarks.measurement import format_milliseconds
from patchprior.analysis.comparison import gaussian_blur
from patchprior.analysis.edges import compute_axis_preference, compute_edge_histograms


def run(data):
    crops = load_standard_crops(data)
    yield format_validation_row("DnCNN as ONNX", patchprior.Model(export_dncnn_onnx(data), predicts="noise"), crops)
    yield format_validation_row(
        "DnCNN as a module", patchprior.Model(load_dncnn_module(data), predicts="noise"), crops[:2]
    )
    model_times = []
    image = patchprior.read_image(data.root / "set12/10.png")

    def denoise_timed(noisy):
        start_time = time.perf_counter()
        result = gaussian_blur(noisy)
        model_times.append(time.perf_counter() - start_time)
        return result

    results = patchprior.idealize_rounds(image, denoise_timed)
    next(results)
    start_time = time.perf_counter()
    for _ in range(49):
        next(results)
    yield (
        "Time per iteration outside the model, 512x512",
        format_milliseconds((time.perf_counter() - start_time - sum(model_times[-49:])) / 49),
    )
    random_fields = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(8, 256, 256)), 2.5, axes=(1, 2))
    for name, prior in {"a Gaussian blur": gaussian_blur, "`bm3d`": "bm3d"}.items():
        pairs = ((blobs, patchprior.idealize(blobs, prior).image) for blobs in np.tanh(8 * random_fields))
        changes = [
            compute_axis_preference(
                compute_edge_histograms(idealized).orientation_histogram
                - compute_edge_histograms(original).orientation_histogram
            )
            for original, idealized in pairs
        ]
        summary = f"{np.mean(changes):+.2f} ± {np.std(changes, ddof=1) / len(changes) ** 0.5:.2f} points"
        yield f"Change in axis preference on isotropic blobs, under {name}", summary
