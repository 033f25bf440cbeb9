"""PSNR and time of the learned priors against their published PSNR."""

from functools import partial

from benchmarks.bm3d import make_patchprior_denoiser
from benchmarks.data import add_gaussian_noise
from benchmarks.measurement import compute_mean_psnr, format_milliseconds, time_interleaved

PUBLISHED_PSNR = {"ksvd": 28.28, "foe": 28.40, "epll": 28.68, "shrinkage-fields": 28.74, "mlp": 28.96}


def run(data):
    images = data.load_images("bsd68")
    for name, published_psnr in PUBLISHED_PSNR.items():
        psnr_values = [
            compute_mean_psnr(make_patchprior_denoiser(sigma, name), images, sigma) for sigma in (15, 25, 50)
        ]
        seconds = max(
            time_interleaved(
                *(partial(make_patchprior_denoiser(25, name), add_gaussian_noise(image, 25)) for image in images[:3]),
                repeat_count=3,
            )
        )
        summary = " / ".join(f"{psnr:.2f}" for psnr in psnr_values) + f" dB, {format_milliseconds(seconds)}"
        yield (
            f"`{name}`, BSD68 at sigma 15 / 25 / 50; published at 25",
            summary,
            f"{published_psnr:.2f} dB",
            f"{psnr_values[1] - published_psnr:+.2f} dB",
        )
