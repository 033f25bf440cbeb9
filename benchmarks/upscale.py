"""PSNR and time of upscaling on Set5 against published results, and on noisy and compressed images."""

import io
from functools import partial

import numpy as np
import PIL.Image
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio

import patchprior
from benchmarks.data import add_gaussian_noise, to_uint8
from benchmarks.measurement import format_milliseconds, format_quality_row, time_interleaved

PUBLISHED_BICUBIC_PSNR = {2: 33.64, 3: 30.39, 4: 28.42}
PUBLISHED_PEER_PSNR = {
    "internal": ("Glasner et al.", {2: 35.43, 3: 31.10, 4: 28.84}),
    "auto": ("ZSSR", {2: 37.37, 3: 33.42, 4: 31.13}),
}


def compute_luma_psnr(result, truth, scale):
    """Return the PSNR of BT.601 luma (16 to 235), excluding a border of `scale` pixels."""
    truth_luma, result_luma = (np.rint(rgb2ycbcr(image)[scale:-scale, scale:-scale, 0]) for image in (truth, result))
    return peak_signal_noise_ratio(truth_luma, result_luma, data_range=255)


def measure_set5(data):
    for scale, published_psnr in PUBLISHED_BICUBIC_PSNR.items():
        images = data.load_images(f"set5/x{scale}")
        pairs = list(zip(images[1::2], images[::2], strict=True))
        bicubic_psnr = np.mean(
            [
                compute_luma_psnr(to_uint8(patchprior.rescale(low_resolution, scale)), high_resolution, scale)
                for low_resolution, high_resolution in pairs
            ]
        )
        yield format_quality_row(f"Bicubic, Set5 x{scale}; published", bicubic_psnr, published_psnr)
        for examples, (peer_name, psnr_by_scale) in PUBLISHED_PEER_PSNR.items():
            calls = [partial(patchprior.upscale, low_resolution, scale, examples) for low_resolution, _ in pairs]
            our_psnr = np.mean(
                [
                    compute_luma_psnr(call(), high_resolution, scale)
                    for call, (_, high_resolution) in zip(calls, pairs, strict=True)
                ]
            )
            yield format_quality_row(f"`{examples}`, x{scale}; {peer_name}, published", our_psnr, psnr_by_scale[scale])
            yield "Slowest image", format_milliseconds(max(time_interleaved(*calls, repeat_count=1)))


def compress_jpeg(image, quality):
    buffer = io.BytesIO()
    PIL.Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(PIL.Image.open(buffer))


def measure_degraded_inputs(data):
    images = data.load_images("set5/x2")
    degradations = {
        "noise of sigma 15": lambda image: to_uint8(add_gaussian_noise(image, 15)),
        "JPEG quality 30": partial(compress_jpeg, quality=30),
    }
    for label, degrade in degradations.items():
        pairs = list(zip(map(degrade, images[1::2]), images[::2], strict=True))
        psnrs = [
            np.mean([compute_luma_psnr(to_uint8(enlarge(degraded, 2)), truth, 2) for degraded, truth in pairs])
            for enlarge in (patchprior.upscale, patchprior.rescale)
        ]
        yield format_quality_row(f"x2 with {label}; bicubic", *psnrs)


def measure_large_image(data):
    """Time 1620x1620 pixels in color, tiled from a photograph."""
    photograph = data.load_images("set5/x2", 1)[0]
    noisy = to_uint8(add_gaussian_noise(np.tile(photograph, (4, 4, 1))[:1620, :1620], 15))
    seconds = time_interleaved(
        partial(patchprior.upscale, noisy, 2), partial(patchprior.denoise, noisy), repeat_count=1
    )
    yield (
        "x2 of 2.6 noisy megapixels; `denoise`",
        *map(format_milliseconds, seconds),
        f"{np.divide(*seconds):.1f} times",
    )


def run(data):
    yield from measure_set5(data)
    yield from measure_degraded_inputs(data)
    yield from measure_large_image(data)
