"""Non-local means against scikit-image, OpenCV and vapoursynth-nlm-ispc."""

from functools import partial

import cv2
from skimage.restoration import denoise_nl_means

import patchprior
from benchmarks.data import to_uint8
from benchmarks.measurement import compute_mean_psnr, format_quality_row, format_speed_row
from benchmarks.vapoursynth_filter import make_vapoursynth_call


def make_opencv_nlm_call(image):
    return partial(cv2.fastNlMeansDenoising, to_uint8(image), None, 25, 5, 21)


def run(data):
    images = data.load_images("set12")
    image = data.load_timing_image()
    denoise_nlm = partial(patchprior.denoise, sigma=25, prior="nlm")
    peer_denoisers = [
        partial(denoise_nl_means, patch_size=5, patch_distance=10, h=25 * h, sigma=25) for h in (0.5, 0.6, 0.7)
    ]
    peer_psnr = max(compute_mean_psnr(denoiser, images, 25) for denoiser in peer_denoisers)
    yield format_quality_row(
        "Set12, sigma 25; scikit-image at its best h", compute_mean_psnr(denoise_nlm, images, 25), peer_psnr
    )
    yield format_speed_row("512x512; OpenCV", lambda: denoise_nlm(image), make_opencv_nlm_call(image), repeat_count=25)
    ispc_call = make_vapoursynth_call(image, lambda clip: clip.nlm_ispc.NLMeans(d=0, a=10, s=2, h=8))
    yield format_speed_row(
        "512x512, one thread; vapoursynth-nlm-ispc", lambda: denoise_nlm(image, workers=1), ispc_call, repeat_count=25
    )
