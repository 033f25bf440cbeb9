"""A streamed file has the values and the metadata of one that is denoised in memory."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile

from patchprior import (
    BM4D,
    Channel,
    ChannelNoise,
    FileError,
    ImageData,
    InputError,
    NoiseModel,
    Spacing,
    compute_residual,
    denoise,
    denoise_file,
    open_image,
    save_image,
)
from patchprior._utils.errors import PatchpriorWarning
from patchprior._utils.progress import ignore_progress
from patchprior.cli.app import main
from patchprior.image import lazy_array
from patchprior.io import reading
from patchprior.restoration.denoising import sequences
from patchprior.restoration.denoising.channel_layout import ChannelLayout
from patchprior.restoration.denoising.chunks import plan_chunks
from patchprior.restoration.denoising.stacks import DenoisingSettings
from patchprior.restoration.streaming import job
from tests.streaming.stacks import GammaBlur, denoise_in_memory, list_files, make_stack

SPACING = {"X": Spacing(0.1, "µm"), "Y": Spacing(0.1, "µm"), "Z": Spacing(0.5, "µm")}


def read_files(path):
    """Return the bytes of a file or of a store's files, without OME's random UUID."""
    paths = [path] if path.is_file() else [item for item in path.rglob("*") if item.is_file()]
    return {str(item.relative_to(path)): re.sub(rb"urn:uuid:[\w-]+", b"", item.read_bytes()) for item in paths}


def measure_peak_bytes(*arguments):
    tracemalloc.start()
    try:
        denoise_file(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def write_input(kind):
    values = make_stack(28).astype(np.uint16).reshape(2, 7, 2, 40, 48)
    if kind == "imagej":
        metadata = {"axes": "TZCYX", "spacing": 0.5, "unit": "um", "Info": "acquisition", "Ranges": (0, 9, 0, 99)}
        tifffile.imwrite("input.tif", values, imagej=True, byteorder=">", resolution=(10, 10), metadata=metadata)
    elif kind == "bigtiff":
        tifffile.imwrite("input.tif", values[0], bigtiff=True, compression="zstd", tile=(16, 32), photometric=1)
    elif kind == "rgba":
        colors = np.stack([values[0, :, 0], values[0, :, 1], values[1, :, 0], np.full((7, 40, 48), 9, "u2")], -1)
        tifffile.imwrite("input.tif", colors, photometric="rgb", extrasamples=["unassalpha"])
    elif kind == "gray-alpha":
        save_image("input.tif", ImageData(np.stack([values[0, :, 0], 0 * values[0, :, 0] + 9], -1), "ZYXS"))
    elif kind == "nodata":
        values[..., :5] = 0
        tifffile.imwrite("input.tif", values[0, :, 0], extratags=[(42113, "s", 0, "0")])
    else:
        second_series = ImageData(values[1, :, 1] // 2, "TYX", name="second")
        channels = [Channel("DAPI"), Channel("GFP")]
        image = ImageData(values, "TZCYX", spacing=SPACING, channels=channels, other_series=[second_series])
        save_image(f"input.{kind}", image)
    return next(Path().glob("input.*"))


@pytest.mark.filterwarnings("ignore:.*does not store this metadata")
@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        *((kind, ".tif") for kind in ("imagej", "bigtiff", "rgba", "gray-alpha", "nodata")),
        ("ome.tif", ".ome.tif"),
        ("ome.tif", ".zarr"),
        ("zarr", ".zarr"),
        ("zarr", ".ome.tif"),
        ("imagej", ".npy"),
    ],
)
def test_streamed_output_and_residual_are_bytewise_equal(kind, suffix):
    path = write_input(kind)
    expected = denoise_in_memory(path)
    save_image(f"expected/output{suffix}", expected)
    save_image(f"expected/residual{suffix}", compute_residual(open_image(path), expected))

    denoise_file(path, f"actual/output{suffix}", 20, GammaBlur(), residual_path=f"actual/residual{suffix}")

    assert read_files(Path("actual")) == read_files(Path("expected"))
    assert not np.array_equal(expected.data, open_image(path).data)


@pytest.mark.parametrize("options", [{"dtype": "float32"}, {"amount": 0.5}, {"bayer": "RGGB"}])
def test_options_apply_to_all_chunks(stack, options):
    denoise_file("input.tif", "output.tif", 20, GammaBlur(), **options)

    expected = denoise_in_memory("input.tif", **options).data
    np.testing.assert_array_equal(open_image("output.tif").data, expected, strict=True)


def test_estimated_noise_is_that_of_in_memory_run(stack):
    expected = denoise_in_memory("input.tif", sigma=None)

    assert denoise_file("input.tif", "output.tif", prior=GammaBlur()) == [expected.history[-1].parameters["noise"]]
    np.testing.assert_array_equal(open_image("output.tif").data, expected.data)


@pytest.mark.parametrize(
    ("sigma", "prior", "plane_count", "width"),
    [(None, "auto", 2 * sequences.SEQUENCE_HALO + 13, 32), (20, "bm4d", 6, 240)],
)
def test_volumetric_prior_has_no_seam_between_chunks(monkeypatch, sigma, prior, plane_count, width):
    monkeypatch.setattr(sequences, "TILE_SIZE", 24)  # The wider stack has several tiles.
    save_image("input.tif", ImageData(make_stack(plane_count, (16, width)).astype(np.float32), "ZYX"))
    expected = denoise_in_memory("input.tif", sigma, prior)

    assert denoise_file("input.tif", "output.tif", sigma, prior) == [expected.history[-1].parameters["noise"]]
    np.testing.assert_allclose(open_image("output.tif").data, expected.data, atol=0.01)


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_memory_is_small_fraction_of_stack(monkeypatch, suffix):
    values = np.tile(make_stack(4, (256, 256)).astype(np.float32), (32, 1, 1))
    monkeypatch.setattr(lazy_array, "MAX_SLAB_BYTES", values[:4].nbytes)
    save_image(f"input{suffix}", ImageData(values, "ZYX"))
    monkeypatch.setattr(job, "PER_PLANE_CHUNK_BYTES", 2 * values[:4].nbytes)
    save_image("small.tif", ImageData(values[:2], "ZYX"))
    denoise_file("small.tif", f"output{suffix}", 20, GammaBlur())  # Imports the modules.

    assert measure_peak_bytes(f"input{suffix}", f"output{suffix}", 20, GammaBlur()) < values.nbytes / 3


@pytest.mark.parametrize(
    ("axes", "shape"), [("ZCYX", (200, 16, 2048, 2048)), ("TYXS", (200, 512, 512, 3)), ("ZCYXS", (200, 4, 960, 960, 3))]
)
def test_volumetric_chunk_size_does_not_depend_on_channel_count(axes, shape):
    def compute_max_chunk_size(axes, shape):
        series = ImageData(np.broadcast_to(np.uint16(0), shape), axes)
        settings = DenoisingSettings(BM4D(), 20, None, ChannelLayout(), 1.0, None, None, ignore_progress)
        return max(series.data[tile.source].size for tile in plan_chunks(series, settings, 1))

    assert compute_max_chunk_size(axes, shape) < 1.1 * compute_max_chunk_size("ZYX", (200, 1440, 1440))


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("ZCYX", {}),
        ("ZCYX", {"sigma": 20}),
        ("ZCYX", {"noise": NoiseModel([ChannelNoise(read_noise=sigma) for sigma in (20, 40, 60)])}),
        ("ZCYX", {"sigma": 20, "channels": "colour"}),
        ("ZYXS", {"sigma": 20}),
        ("ZYXS", {"sigma": 20, "channels": "independent"}),
        ("ZCYXS", {}),
    ],
)
def test_volumetric_chunks_of_channels_give_in_memory_result(monkeypatch, axes, options):
    monkeypatch.setattr(sequences, "COLOR_TILE_SIZE", 16)
    values = np.stack([make_stack(3, (24, 100)) * gain for gain in (1, 2, 3)], 1 if axes == "ZCYX" else -1)
    values = np.stack([values, 2 * values], 1) if axes == "ZCYXS" else values
    channels = [Channel(f"dye {index}") for index in range(values.shape[1])] if "C" in axes else ()
    save_image("input.ome.tif", ImageData(values.astype(np.float32), axes, channels=channels))
    expected = denoise(open_image("input.ome.tif"), prior="bm4d", **options)

    models = denoise_file("input.ome.tif", "output.ome.tif", prior="bm4d", **options)

    assert models == [expected.history[-1].parameters["noise"]]
    np.testing.assert_allclose(open_image("output.ome.tif").data, expected.data, atol=0.01)


def test_sigma_may_exceed_range_of_flat_center():
    values = make_stack(4, (100, 128)).astype(np.uint16)
    values[..., 8:120] = np.indices((100, 112)).sum(axis=0) % 2
    save_image("input.tif", ImageData(values, "ZYX"))

    denoise_file("input.tif", "output.tif", 20, GammaBlur())

    np.testing.assert_array_equal(open_image("output.tif").data, denoise_in_memory("input.tif").data)


def test_progress_of_each_phase_rises_to_its_total(stack):
    calls = []
    denoise_file("input.tif", "output.tif", 20, GammaBlur(), progress_callback=lambda *call: calls.append(call))

    assert list(dict.fromkeys(call[0] for call in calls)) == ["Scanning", "Denoising", "Writing"]
    for phase in ("Scanning", "Denoising", "Writing"):
        fractions = [completed / total for description, completed, total in calls if description == phase]
        assert (fractions, fractions[-1]) == (sorted(set(fractions)), 1)
        assert len(fractions) > 6


def test_command_streams_only_large_stack_and_logs_progress(stack, monkeypatch, capsys):
    options = ["--prior", "tests.streaming.stacks:GammaBlur", "--shared-noise", "--per-plane"]
    assert main(["denoise", "input.tif", "-o", "streamed.tif", "--report", "report.html", *options]) == 0
    assert "data:image" in Path("report.html").read_text()
    assert "Denoising input.tif: 50%" in capsys.readouterr().err

    monkeypatch.setattr(reading, "MIN_STREAMING_BYTES", stack.nbytes + 1)
    assert main(["denoise", "input.tif", "-o", "loaded.tif", *options]) == 0

    assert "Denoising" not in capsys.readouterr().err
    assert Path("streamed.tif").read_bytes() == Path("loaded.tif").read_bytes()


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"sigma": 1e6}, InputError, "spans only"),
        ({"dtype": "uint8"}, InputError, "dtype uint8 holds"),
        ({"output_path": "input.tif"}, FileError, "never overwritten"),
        ({"output_path": "output.png"}, FileError, "cannot store"),
        ({"residual_path": "output.tif"}, FileError, "are both"),
    ],
)
def test_invalid_argument_leaves_no_file(stack, options, error_type, message):
    with pytest.raises(error_type, match=message):
        denoise_file("input.tif", **{"output_path": "output.tif", "sigma": 20, "prior": GammaBlur()} | options)

    assert list_files() == ["input.tif"]


def test_volume_warns_once_that_device_is_unused():
    pytest.importorskip("torch")
    save_image("input.tif", ImageData(make_stack(4, (16, 16)).reshape(2, 2, 16, 16), "ZCYX"))
    options = {"sigma": 20, "prior": BM4D(window=5), "device": "cpu:0"}
    with pytest.warns(PatchpriorWarning, match="'cpu:0' is not supported.*per_plane=True") as records:  # noqa: PT031
        denoise_file("input.tif", "output.tif", **options)
        denoise(open_image("input.tif"), **options)
        denoise(open_image("input.tif"), per_plane=True, **options)
    assert sum(record.category is PatchpriorWarning for record in records) == 2
