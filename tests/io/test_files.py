import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import pytest
import tifffile

from patchprior import FileError, read_image, write_image
from patchprior.io.atomic import write_atomically


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize(
    "name", ["uint8.png", "uint16.png", "uint16.tif", "int16.tif", "float32.tif", "float64.TIFF", "int32.npy"]
)
def test_round_trip_preserves_values_and_dtype(tmp_path, name, channels, rng):
    path = tmp_path / name
    image = (rng.random((9, 13, *channels)) * (255 if "8" in name else 30000)).astype(path.stem)
    write_image(path, image)
    np.testing.assert_array_equal(read_image(path), image, strict=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "image", "advice"),
    [
        ("a.jpg", np.zeros((4, 4), np.uint16), "use .png"),
        ("a.jpg", np.zeros((4, 4, 4), np.uint8), "use .png"),
        ("a.png", np.zeros((4, 4), np.float32), "use .tif"),
        ("a.tif", np.zeros((4, 4), bool), "convert"),
        ("a.xyz", np.zeros((4, 4), np.uint8), ".png"),
    ],
)
def test_format_that_would_lose_data_is_rejected(tmp_path, name, image, advice):
    with pytest.raises(FileError, match=advice):
        write_image(tmp_path / name, image)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, color_image, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(color_image).save(tmp_path / "a.jpg", exif=exif)
    with PIL.Image.open(tmp_path / "a.jpg") as pil_image:
        np.testing.assert_allclose(
            read_image(tmp_path / "a.jpg"), np.array(PIL.ImageOps.exif_transpose(pil_image), int), atol=3
        )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_min_is_white_tiff_is_inverted(tmp_path, gray_image, dtype):
    tifffile.imwrite(tmp_path / "a.tif", ~gray_image.astype(dtype), photometric="miniswhite")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), gray_image)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_like_copies_icc_profile_and_resolution(tmp_path, color_image, suffix):
    profile = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    PIL.Image.fromarray(color_image).save(tmp_path / "a.jpg", icc_profile=profile, dpi=(300, 300))
    write_image(tmp_path / f"b{suffix}", color_image, like=tmp_path / "a.jpg")
    with PIL.Image.open(tmp_path / f"b{suffix}") as pil_image:
        assert pil_image.info["icc_profile"] == profile
        assert tuple(map(float, pil_image.info["dpi"])) == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".bmp"])
def test_truncated_file_is_rejected(tmp_path, color_image, suffix):
    path = tmp_path / f"a{suffix}"
    write_image(path, color_image)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FileError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize(
    "options", [{"photometric": "minisblack"}, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}]
)
def test_read_image_rejects_stack(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 8), np.uint16), **options)
    with pytest.raises(FileError, match="5 pages"):
        read_image(tmp_path / "a.tif")


def test_failed_write_leaves_existing_file_unchanged(tmp_path):
    existing_path = tmp_path / "old"
    existing_path.write_text("original")

    def fail_during_write():
        with write_atomically(existing_path, tmp_path / "new") as temporary_paths:
            temporary_paths[0].write_text("partial")
            raise OSError(28, "No space left on device")

    with pytest.raises(FileError, match="No space"):
        fail_during_write()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "original"}


@pytest.mark.parametrize("name", ["b.tif", "b.fits"])
def test_like_does_not_apply_its_no_data_mask(tmp_path, gray_image, name):
    filled = gray_image.astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", np.where(filled > 50, filled, -9999), extratags=[(42113, 2, 0, "-9999", True)])
    write_image(tmp_path / name, filled, like=tmp_path / "a.tif")
    np.testing.assert_array_equal(read_image(tmp_path / name), filled)
