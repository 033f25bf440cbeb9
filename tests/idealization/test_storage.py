import json

import numpy as np
import pytest
from scipy import ndimage

from patchprior import BM3D, FileError, InputError, idealize, load_idealization


def blur_rows(image):
    return ndimage.gaussian_filter1d(image, 2, axis=1)


def rewrite_archive(path, header_fields, arrays):
    with np.load(path) as archive:
        header = json.loads(str(archive["header"])) | header_fields
        contents = {**archive, "header": json.dumps(header), **arrays}
    np.savez(path, **contents)


@pytest.mark.parametrize("prior", ["nlm-adaptive", "bm3d-fast", BM3D(step=(4, 5), window=15, refresh=1)])
@pytest.mark.parametrize("scale", [1, np.float32(0.5)])
def test_saved_run_resumes_to_the_uninterrupted_result(color_image, prior, scale, tmp_path):
    image = color_image[:48, :56]
    settings = {"mask": np.tri(48, 56, 20), "scale": scale, "fresh_noise": True, "seed": 3, "alpha": 150}
    saved = idealize(image, prior, 5, **settings)
    saved.save(tmp_path / "state")

    loaded = load_idealization(tmp_path / "state")

    np.testing.assert_array_equal(loaded.image, saved.image, strict=True)
    assert (loaded.prior, loaded.strength, loaded.history) == (saved.prior, saved.strength, saved.history)
    np.testing.assert_array_equal(loaded.resume(3).flow, idealize(image, prior, 8, **settings).flow)


def test_user_model_must_be_passed_to_resume(gray_image, tmp_path):
    path = tmp_path / "state.npz"
    saved = idealize(gray_image, blur_rows, 2)
    saved.save(path)
    np.testing.assert_array_equal(load_idealization(path).flow, saved.flow)
    with pytest.raises(InputError, match="pass prior="):
        load_idealization(path).resume(1)
    np.testing.assert_array_equal(load_idealization(path, blur_rows).resume(2).flow, saved.resume(2).flow)


@pytest.mark.parametrize(
    ("header_fields", "arrays", "message"),
    [
        ({"version": 2}, {}, "upgrade patchprior"),
        ({"format": "other"}, {}, "its format is 'other'"),
        ({"settings": {"alpha": -1}}, {}, "alpha"),
        ({"prior": {"name": "foe", "settings": {"weights": "foe.safetensors"}}}, {}, "unsupported setting"),
        ({}, {"flow": np.zeros((2, 3, 3))}, "flow must be finite"),
        ({}, {"original": np.array([None])}, "not a saved idealization"),
    ],
)
def test_invalid_archive_raises_file_error(gray_image, tmp_path, header_fields, arrays, message):
    path = tmp_path / "state.npz"
    idealize(gray_image, "tv", 1).save(path)
    rewrite_archive(path, header_fields, arrays)
    with pytest.raises(FileError, match=message):
        load_idealization(path)


def test_missing_or_truncated_file_raises_file_error(gray_image, tmp_path):
    path = tmp_path / "state.npz"
    with pytest.raises(FileError, match="No such file"):
        load_idealization(path)
    idealize(gray_image, "tv", 1).save(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(FileError, match="not a saved idealization"):
        load_idealization(path)
