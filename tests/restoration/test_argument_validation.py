"""Arguments that would be ignored, or that would destroy the image, are reported."""

import json
import math

import dask.array
import numpy as np
import pytest
from skimage import data

import patchprior
from patchprior import Auto, FileError, InputError, NoiseModel, TotalVariation, denoise, denoise_stack, upscale
from patchprior.cli.app import main
from patchprior.io.weights import BUNDLED_WEIGHTS_DIRECTORY

ENTRY_POINTS = {
    "denoise": lambda image, sigma: denoise(image, sigma, "tv"),
    "stack": lambda image, sigma: denoise_stack(image[None], sigma, "tv"),
    "prior": lambda image, sigma: TotalVariation()(image, sigma),
    "dask": lambda image, sigma: denoise(dask.array.from_array(image, chunks=32), sigma, "tv").compute(),
}


@pytest.fixture
def noisy_image():
    return data.camera()[100:164, 200:264] + np.random.default_rng(0).normal(0, 25, (64, 64))


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_sigma_in_other_units_raises_or_warns(entry_point, noisy_image):
    with pytest.raises(InputError, match=r"25 / 255"):
        ENTRY_POINTS[entry_point](noisy_image / 255, 25)
    with pytest.warns(UserWarning, match=r"sigma is 0\.1, but"):
        ENTRY_POINTS[entry_point](noisy_image, 0.1)


def test_dask_sigma_check_is_lazy_and_accepts_a_nearly_constant_chunk(noisy_image):
    image = np.tile(noisy_image, (1, 12))
    image[:, :400] = noisy_image[0, 0]
    image[0, 0] += 1
    loaded_shapes = []

    def load_chunk(chunk):
        loaded_shapes.append(chunk.shape)
        return chunk

    source = dask.array.from_array(image, chunks=128).map_blocks(load_chunk, meta=np.empty((0, 0)))
    result = denoise(source, 25, "tv")
    assert not loaded_shapes
    assert result.compute()[:, 400:].std() < image[:, 400:].std()


@pytest.mark.parametrize(
    ("source_dtype", "mean", "sigma", "dtype"),
    [
        ("uint16", 20000, 500, "uint8"),
        ("uint16", 290, 20, "uint8"),
        ("uint16", 50000, 500, "int16"),
        ("float32", -900, 30, "uint16"),
        ("float32", 1e6, 1e3, "float16"),
    ],
)
def test_dtype_that_cannot_hold_the_image_is_rejected(source_dtype, mean, sigma, dtype):
    image = np.random.default_rng(0).normal(mean, sigma, (32, 32)).astype(source_dtype)
    with pytest.raises(InputError, match=f"dtype {dtype} holds") as error:
        denoise(image, sigma, "tv", dtype=dtype)
    assert f"{float(image.min()):.6g} to {float(image.max()):.6g}" in str(error.value)


def test_integer_dtype_for_unit_range_floats_is_rejected(noisy_image):
    with pytest.raises(InputError, match="to 0 or 1"):
        denoise(noisy_image / 255, 25 / 255, "tv", dtype="uint8")


def test_noise_outside_the_dtype_range_saturates(noisy_image):
    assert noisy_image.min() < -10
    expected = denoise(noisy_image, 25, "tv", amount=0.5).round().clip(0, 255)
    np.testing.assert_array_equal(denoise(noisy_image, 25, "tv", amount=0.5, dtype="uint8"), expected)


def test_custom_auto_weights_must_match_the_channels(noisy_image):
    rgb_image = np.dstack([noisy_image, noisy_image.T, noisy_image[::-1]])
    with pytest.raises(InputError, match="set colour_weights"):
        denoise(rgb_image, 25, BUNDLED_WEIGHTS_DIRECTORY / "auto.onnx")
    with pytest.raises(InputError, match="set weights"):
        denoise(noisy_image, 25, BUNDLED_WEIGHTS_DIRECTORY / "auto-colour.onnx")
    prior = Auto(
        weights=BUNDLED_WEIGHTS_DIRECTORY / "auto.onnx", colour_weights=BUNDLED_WEIGHTS_DIRECTORY / "auto-colour.onnx"
    )
    np.testing.assert_array_equal(denoise(rgb_image, 25, prior), denoise(rgb_image, 25))


@pytest.mark.parametrize("options", [{"weights": BUNDLED_WEIGHTS_DIRECTORY / "upscale.onnx"}, {"device": "cpu:0"}])
def test_upscale_network_options_require_auto(options, noisy_image):
    for examples in ("internal", [noisy_image]):
        with pytest.raises(InputError, match="applies only to examples='auto'"):
            upscale(noisy_image, 2, examples, **options)


def test_cross_scale_penalty_has_a_scale_invariant_default(noisy_image):
    penalty = patchprior.cross_scale_penalty(noisy_image)
    assert math.isfinite(penalty)
    assert patchprior.cross_scale_penalty(40 * noisy_image + 7) == pytest.approx(penalty, rel=1e-3)
    assert patchprior.cross_scale_penalty(denoise(noisy_image, 25, "tv")) < penalty


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": "1"}, "version must be .* got '1'"),
        ({"channels": 3}, "channels must be a list"),
        ({"channels": [3]}, r"channels\[0\] must be an object"),
        ({"channels": [{"sigma": 3}]}, "unknown field 'sigma'"),
        ({"channels": [{"correlation": "none"}]}, "correlation must be a table"),
        ({"opponent": 1}, "opponent takes three"),
    ],
)
def test_noise_model_errors_name_the_field(fields, message, tmp_path):
    document = {"format": "patchprior noise model", "version": 1, "channels": [{"read_noise": 3}]}
    (tmp_path / "noise.json").write_text(json.dumps(document | fields))
    with pytest.raises(FileError, match=message):
        NoiseModel.load(tmp_path / "noise.json")


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        ("upscale a.png -o b.tif --uncertainty b.tif", 1, "--output and --uncertainty"),
        ("denoise a.png -o b.png --workers 0", 2, "--workers"),
        ("train ksvd --data . -o b.safetensors --steps 1 --device cpu:0", 1, "device='cpu:0'"),
    ],
)
def test_command_errors_name_the_option(arguments, expected_status, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    patchprior.write_image("a.png", data.camera()[:64, :64])
    assert main(arguments.split()) == expected_status
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]
