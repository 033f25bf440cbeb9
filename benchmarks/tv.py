"""Total variation against scikit-image."""

from functools import partial

from skimage.restoration import denoise_tv_chambolle

import patchprior
from benchmarks.measurement import compute_mean_psnr, format_quality_row, format_speed_row


def run(data):
    images = data.load_images("set12")
    image = data.load_timing_image()
    denoise_tv = partial(patchprior.denoise, sigma=25, prior="tv")
    peer_denoisers = [partial(denoise_tv_chambolle, weight=25 * weight) for weight in (0.6, 0.7, 0.8, 0.9, 1.0)]
    peer_psnr, peer_denoiser = max(
        ((compute_mean_psnr(peer_denoiser, images, 25), peer_denoiser) for peer_denoiser in peer_denoisers),
        key=lambda pair: pair[0],
    )
    yield format_quality_row(
        "Set12, sigma 25; scikit-image at its best weight", compute_mean_psnr(denoise_tv, images, 25), peer_psnr
    )
    yield format_speed_row("512x512; scikit-image", lambda: denoise_tv(image), lambda: peer_denoiser(image))
