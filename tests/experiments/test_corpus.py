import numpy as np
import pytest

from patchprior import FileError, ImageData, save_image, write_image
from patchprior.experiments.corpus import scan_images


def test_scan_images_reads_a_zarr_store(tmp_path, gray_image):
    save_image(tmp_path / "image.ome.zarr", ImageData(gray_image, "YX"))

    (record,), load_errors = scan_images([tmp_path])

    assert not load_errors
    np.testing.assert_allclose(record.load_luma(), gray_image, atol=1e-3)


def test_load_luma_rejects_pixels_that_changed_after_the_scan(tmp_path, gray_image):
    write_image(tmp_path / "image.png", gray_image)
    (record,), _ = scan_images([tmp_path])
    write_image(tmp_path / "image.png", gray_image[::-1])

    with pytest.raises(FileError, match="changed during the run"):
        record.load_luma()
