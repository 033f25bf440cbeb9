import numpy as np
import pytest

from patchprior import InputError, NonLocalMeans
from patchprior.backends.cpu.nlm import fixed_window
from patchprior.image.arrays import to_planes
from tests.helpers import add_gaussian_noise
from tests.reference.nlm import denoise_nlm


@pytest.mark.parametrize(
    ("image_fixture", "settings"),
    [
        ("gray_image", {"radius": 4}),
        ("color_image", {"radius": 3, "bandwidth": 0.8}),
        ("gray_image", {"radius": 13, "window": "disc", "falloff": 6.0}),
        ("gray_image", {"radius": 2, "patch_size": 13}),
    ],
)
def test_fixed_window_matches_reference_across_tiles(image_fixture, settings, request, monkeypatch):
    monkeypatch.setattr(fixed_window, "TILE_HEIGHT", 8)
    monkeypatch.setattr(fixed_window, "TILE_WIDTH", 16)
    planes = to_planes(add_gaussian_noise(request.getfixturevalue(image_fixture)[30:45, 30:53], 25)) / 255
    result = NonLocalMeans(**settings).denoise_planes(planes, 0.1)
    np.testing.assert_allclose(result, denoise_nlm(planes, 0.1, **settings), atol=5e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patch_size": 4}, "try 5"),
        ({"radius": 0}, "1 or more"),
        ({"window": "star"}, "disc"),
        ({"falloff": 0}, "above"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        NonLocalMeans(**settings)
