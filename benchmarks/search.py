"""Patch search against FAISS, and the cross-scale prior against NLM."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage import data as samples

import patchprior
from benchmarks.data import add_gaussian_noise, to_gray
from benchmarks.measurement import compute_mean_psnr, format_milliseconds, format_quality_row, time_interleaved
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.heap import unpack_entries
from patchprior.patches.searcher import NeighborSearcher

# An airplane in a plain sky, a shell on a reef, a tiger in foliage, a building, and zebras on grass.
IMAGE_IDS = "3096", "12084", "108005", "86000", "253027"


def search_faiss(index_type, image, source):
    queries, candidates = (sliding_window_view(image, (5, 5)).reshape(-1, 25) for image in (image, source))
    queries, candidates = (patches - patches.mean(axis=1, keepdims=True) for patches in (queries, candidates))
    index = faiss.index_factory(25, index_type)
    index.train(candidates)
    index.add(candidates)
    if index_type != "Flat":
        index.nprobe = 4
    return index.search(queries, 1)[0].ravel()


def time_call(call):
    start_time = time.perf_counter()
    return call(), time.perf_counter() - start_time


def search_collection(data):
    image = to_gray(data.load_images("bsd300/test", 1)[0])
    collection = [to_gray(source) for source in data.load_images("bsd300/train")]
    approximate, seconds = time_call(partial(patchprior.nearest_patches, image, collection, 9, exact=False))
    peak_kilobytes = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    exact_index = patchprior.PatchIndex(collection)
    row_indices = np.arange(0, len(approximate.ssd), 40)
    excess = (
        approximate.ssd[row_indices].mean()
        / np.mean([exact_index.query(image[row : row + 5], 9).ssd for row in row_indices])
        - 1
    )
    return f"{seconds:.1f} s, {peak_kilobytes / 1e6:.1f} GB; {excess:.1%} excess distance on every 40th row"


def search_noisy_image(height, width):
    """Return the time of an approximate self-search at sigma 20, and its excess distance on 2000 patches."""
    clean = np.pad(samples.coffee()[..., 1], ((0, height), (0, width)), "symmetric")[:height, :width]
    image = add_gaussian_noise(clean, 20)
    approximate, seconds = time_call(partial(patchprior.nearest_patches, image, exact=False))
    atlas = PatchAtlas([image[None]], 5, remove_mean=True)
    sample = np.linspace(0, approximate.ssd.size - 1, 2000).astype(int)
    entries = NeighborSearcher(atlas, exact=True).find_neighbors(atlas, atlas.list_patch_indices()[sample], 1, 5)
    excess = approximate.ssd.ravel()[sample].mean() / unpack_entries(entries)[0].mean() - 1
    return f"{seconds:.1f} s; {excess:.1%} excess distance"


def run(data):
    for image_id in IMAGE_IDS:
        image = to_gray(patchprior.read_image(data.root / f"bsd300/test/{image_id}.jpg")).astype(np.float32)
        pair = image, patchprior.rescale(image, 0.75)
        searches = partial(patchprior.nearest_patches, *pair, exact=False), partial(search_faiss, "IVF512,Flat", *pair)
        approximate_times = time_interleaved(*searches, repeat_count=3, burst_seconds=0.5)
        exact_ssd, seconds = time_call(lambda pair=pair: patchprior.nearest_patches(*pair).ssd.ravel())
        flat_ssd, flat_seconds = time_call(partial(search_faiss, "Flat", *pair))
        agreement = (
            f"{flat_seconds / seconds:.0f} times as fast; distances within {np.abs(exact_ssd - flat_ssd).max():.2f}"
        )
        yield (
            f"Exact, {image_id}; FAISS flat",
            format_milliseconds(seconds),
            format_milliseconds(flat_seconds),
            agreement,
        )
        excess_ratios = searches[0]().ssd.mean() / exact_ssd.mean() - 1, searches[1]().mean() / exact_ssd.mean() - 1
        cells = (
            f"{format_milliseconds(duration)}, {excess_ratio:+.1%}"
            for duration, excess_ratio in zip(approximate_times, excess_ratios, strict=True)
        )
        yield (
            f"Approximate, {image_id}; FAISS IVF",
            *cells,
            f"{approximate_times[1] / approximate_times[0]:.1f} times as fast",
        )
    for height, width in (700, 936), (1400, 1872):
        yield f"Noisy {width}x{height}, approximate", search_noisy_image(height, width)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:  # Isolates peak memory.
        yield "One photograph against 200, k = 9, approximate", executor.submit(search_collection, data).result()
    images = data.load_images("set12")
    image = data.load_timing_image()
    denoise_cross_scale, nlm = (partial(patchprior.denoise, sigma=25, prior=prior) for prior in ("cross-scale", "nlm"))
    yield format_quality_row(
        "`cross-scale`, Set12, sigma 25; `nlm`",
        compute_mean_psnr(denoise_cross_scale, images, 25),
        compute_mean_psnr(nlm, images, 25),
    )
    yield "`cross-scale`, 512x512", format_milliseconds(time_interleaved(partial(denoise_cross_scale, image))[0])
