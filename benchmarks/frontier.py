"""PSNR against time for every denoiser and peer. Writes docs/images/frontier.png."""

from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle

import patchprior
from benchmarks.bm3d import make_patchprior_denoiser, run_reference_bm3d
from benchmarks.bm3d_curve import make_bm3dcpu_call
from benchmarks.dncnn import export_dncnn_onnx, load_dncnn_module
from benchmarks.measurement import compute_mean_psnr, format_milliseconds, time_interleaved
from benchmarks.nlm import make_opencv_nlm_call
from benchmarks.vapoursynth_filter import make_vapoursynth_call
from patchprior.priors.registry import PRIORS

PLOT_PATH = Path(__file__).parents[1] / "docs/images/frontier.png"
LEFT_LABELED_NAMES = "DnCNN (ONNX Runtime)", "bm3dcpu, one thread", "bm3d package", "`cross-scale`"


def run(data):
    def make_call_factory(denoiser):
        return lambda image: partial(denoiser, image)

    def make_dncnn_factory(model):
        prior = patchprior.Model(model, predicts="noise")
        return make_call_factory(lambda image: 255 * prior(image / 255, 25 / 255))

    peers = {
        "TV (scikit-image)": make_call_factory(partial(denoise_tv_chambolle, weight=20)),
        "NLM (scikit-image)": make_call_factory(
            partial(denoise_nl_means, patch_size=5, patch_distance=10, h=15, sigma=25)
        ),
        "NLM (OpenCV)": make_opencv_nlm_call,
        "nlm-ispc, one thread": partial(
            make_vapoursynth_call, apply=lambda clip: clip.nlm_ispc.NLMeans(d=0, a=10, s=2, h=19)
        ),
        "bm3dcpu, one thread": partial(make_bm3dcpu_call, step=4, radius=9, factor=1.3),
        "bm3d package": make_call_factory(partial(run_reference_bm3d, sigma=25)),
        "DnCNN (ONNX Runtime)": make_dncnn_factory(export_dncnn_onnx(data)),
        "DnCNN (PyTorch)": make_dncnn_factory(load_dncnn_module(data)),
    }
    images = data.load_images("set12")
    image = data.load_timing_image()
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xscale": "log"})
    for name, make_call in (
        {f"`{name}`": make_call_factory(make_patchprior_denoiser(25, name, data_range=255)) for name in PRIORS} | peers
    ).items():
        psnr = compute_mean_psnr(lambda noisy, make_call=make_call: make_call(noisy)(), images, 25)
        (seconds,) = time_interleaved(make_call(image), repeat_count=2)
        color, marker = ("#D55E00", "s") if name in peers else ("#0072B2", "o")
        axes.plot(seconds, psnr, marker, color=color)
        offset, alignment = ((-6, -3), "right") if name in LEFT_LABELED_NAMES else ((6, -3), "left")
        axes.annotate(
            name.strip("`"), (seconds, psnr), offset, textcoords="offset points", ha=alignment, color=color, size=8
        )
        yield name, *[""] * (name in peers), f"{psnr:.2f} dB, {format_milliseconds(seconds)}"
    axes.set(xlabel="Seconds for 512x512 on two cores", ylabel="PSNR on Set12 at sigma 25 (dB)")
    axes.set_title("patchprior (circles) and its peers (squares)")
    axes.margins(x=0.13)
    axes.grid(alpha=0.3)
    figure.savefig(PLOT_PATH, dpi=110)
