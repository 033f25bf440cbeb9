"""The default denoiser against DnCNN and BM3D."""

from functools import partial

import numpy as np
from scipy import ndimage
from skimage import data as samples

import patchprior
from benchmarks.bm3d import load_color_images, make_patchprior_denoiser
from benchmarks.data import add_gaussian_noise
from benchmarks.dncnn import export_dncnn_onnx
from benchmarks.measurement import compute_mean_psnr, format_quality_row, format_speed_row


def load_out_of_distribution_images():
    rng = np.random.default_rng(0)
    y, x = np.indices((256, 256))
    beads = ndimage.gaussian_filter((rng.random((256, 256)) < 0.002) * 3000.0, 1.6)
    return {
        "printed text": samples.page(),
        "handwriting": samples.text(),
        "an outline": 255 * ndimage.binary_erosion(~samples.horse(), iterations=2) + 255 * samples.horse(),
        "a phantom": 255 * samples.shepp_logan_phantom(),
        "a checkerboard": samples.checkerboard(),
        "stripes": 128 + 90 * np.sin(0.9 * x + 0.4 * y),
        "a plaid": 128 + 100 * np.sin(x * np.pi / 5) * np.sin(y * np.pi / 7),
        "bricks": samples.brick(),
        "a cell": samples.cell(),
        "beads": np.minimum(20 + beads, 255),
        "stained tissue": samples.immunohistochemistry(),
        "a color wheel": samples.colorwheel(),
    }


def run(data):
    bsd68 = data.load_images("bsd68")
    dncnn = patchprior.Model(export_dncnn_onnx(data), predicts="noise")

    def denoise_dncnn(image):
        return 255 * dncnn(image / 255, 25 / 255)

    yield format_quality_row(
        "BSD68, sigma 25; DnCNN",
        compute_mean_psnr(make_patchprior_denoiser(25, "auto"), bsd68, 25),
        compute_mean_psnr(denoise_dncnn, bsd68, 25),
    )
    image = add_gaussian_noise(bsd68[0], 25)
    yield format_speed_row(
        "One BSD68 image; DnCNN in ONNX Runtime",
        partial(make_patchprior_denoiser(25, "auto"), image),
        partial(denoise_dncnn, image),
    )
    datasets = {"BSD68": bsd68, "BSD68 in color": load_color_images(data, bsd68), "Set12": data.load_images("set12")}
    for name, sigma in (("BSD68", 15), ("BSD68", 50), ("BSD68 in color", 25), ("Set12", 25)):
        psnr_values = (
            compute_mean_psnr(make_patchprior_denoiser(sigma, prior), datasets[name], sigma)
            for prior in ("auto", "bm3d")
        )
        yield format_quality_row(f"{name}, sigma {sigma}; our `bm3d`", *psnr_values)
    for name, clean_image in load_out_of_distribution_images().items():
        sigmas = 2, 10, 25, 75
        gains = [
            compute_mean_psnr(make_patchprior_denoiser(sigma, "auto"), [clean_image], sigma)
            - compute_mean_psnr(make_patchprior_denoiser(sigma), [clean_image], sigma)
            for sigma in sigmas
        ]
        yield (
            f"Gain on {name}, sigma 2 / 10 / 25 / 75; our `bm3d`",
            "",
            "",
            " / ".join(f"{gain:+.2f}" for gain in gains) + " dB",
        )
