"""OpenEXR outputs, as OpenImageIO reads them."""

import numpy as np
import OpenEXR
import OpenImageIO as oiio  # noqa: N813
import pytest

from patchprior import FileError, denoise, open_image, read_image, rescale, save_image, write_image

CHROMATICITIES = 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.25, 0.25


def read_part(path, index=0):
    file = oiio.ImageInput.open(str(path))
    spec = file.spec(index)
    formats = spec.channelformats or [spec.format] * spec.nchannels
    channels = {
        name: file.read_image(index, 0, channel, channel + 1, formats[channel])[..., 0]
        for channel, name in enumerate(spec.channelnames)
    }
    file.close()
    return spec, channels


@pytest.fixture
def render(tmp_path, rng):
    """The path and channels of a file with color, alpha, depth, identifiers, a lighting layer and normals."""
    colors = "R", "G", "B", "diffuse.R", "diffuse.G", "diffuse.B"
    channels = {name: np.float16(rng.normal(0.5, 0.05, (24, 32))) for name in colors}
    channels |= {name: rng.random((24, 32), np.float32) for name in ("Z", "normal.R", "normal.G", "normal.B")}
    channels |= {"A": np.ones((24, 32), np.float16), "id": rng.integers(0, 2**32, (24, 32), np.uint32)}
    header = {
        "chromaticities": CHROMATICITIES,
        "owner": "Example",
        "dataWindow": (np.int32([10, 20]), np.int32([41, 43])),
        "displayWindow": (np.int32([0, 0]), np.int32([127, 63])),
    }
    OpenEXR.File(header, dict(channels)).write(str(tmp_path / "a.exr"))
    return tmp_path / "a.exr", channels


def test_color_layers_are_denoised_and_the_rest_is_copied(tmp_path, render):
    path, expected = render
    save_image(tmp_path / "b.exr", denoise(open_image(path), 0.05, "tv"))
    spec, channels = read_part(tmp_path / "b.exr")
    assert (spec.x, spec.y, spec.full_width, spec.full_height) == (10, 20, 128, 64)
    assert (spec["chromaticities"], spec["Copyright"]) == (CHROMATICITIES, "Example")
    assert "patchprior denoise" in str(spec["patchprior:history"])
    assert channels.keys() == expected.keys()
    for name, pixels in channels.items():
        if name in "RGB" or name.startswith("diffuse"):
            assert pixels.dtype == np.float16
            assert pixels.std(dtype=float) < 0.025
        else:
            np.testing.assert_array_equal(pixels, expected[name], strict=True)


def test_windows_and_copied_channels_follow_crop_and_zoom(tmp_path, render):
    path, expected = render
    save_image(tmp_path / "b.exr", rescale(open_image(path).map_series(lambda series: series.crop(4, 2, 16, 8)), 2))
    spec, channels = read_part(tmp_path / "b.exr")
    assert (spec.x, spec.y, spec.width, spec.height, spec.full_width, spec.full_height) == (28, 44, 32, 16, 256, 128)
    np.testing.assert_array_equal(channels["id"], expected["id"][2:10, 4:20].repeat(2, 0).repeat(2, 1))


def test_parts_are_kept(tmp_path, rng):
    planes = rng.random((4, 8, 12), np.float32)
    parts = [
        OpenEXR.Part({}, {"Z": planes[0]}, "depth"),
        OpenEXR.Part({}, dict(zip("RGB", planes[1:], strict=True)), "left"),
    ]
    OpenEXR.File(parts).write(str(tmp_path / "a.exr"))
    save_image(tmp_path / "b.exr", open_image(tmp_path / "a.exr"))
    (depth_spec, depth), (color_spec, color) = (read_part(tmp_path / "b.exr", index) for index in range(2))
    assert (depth_spec["name"], color_spec["name"]) == ("depth", "left")
    np.testing.assert_array_equal([depth["Z"], *color.values()], planes)


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,), (5,)])
def test_array_round_trip(tmp_path, rng, channels):
    image = rng.random((8, 12, *channels), np.float32)
    write_image(tmp_path / "a.exr", image)
    np.testing.assert_array_equal(read_image(tmp_path / "a.exr"), image, strict=True)


def test_truncated_file_is_rejected_silently(render, capfd):
    path, _ = render
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(FileError, match="damaged"):
        open_image(path)
    assert not capfd.readouterr().out


@pytest.mark.data
def test_public_file_keeps_its_display_window(tmp_path, public_data_directory):
    source = public_data_directory / "real-files/t07.exr"
    save_image(tmp_path / "b.exr", open_image(source))
    (spec, channels), (expected_spec, expected) = read_part(tmp_path / "b.exr"), read_part(source)
    assert (spec.roi, spec.roi_full) == (expected_spec.roi, expected_spec.roi_full)
    np.testing.assert_equal(channels, expected)
