import numpy as np
import pytest

from patchprior import InputError, pyramid, rescale


@pytest.mark.parametrize("ratio", [0.6, 0.37, 0.1])
def test_downsampling_preserves_low_frequencies_and_removes_aliasing(ratio):
    def measure_gain(nyquist_fraction):
        stripes = np.tile(np.cos(np.arange(1000) * np.pi * ratio * nyquist_fraction), (20, 1))
        return rescale(stripes, ratio)[:, 5:-5].std() / stripes.std()

    assert measure_gain(0.25) > 0.97
    assert measure_gain(1.6) < 0.05


def test_pyramid_preserves_units_and_channels(color_image):
    levels = pyramid(color_image.astype(np.uint16) + 30000, 0.5, 3)
    assert [level.shape for level in levels] == [(80, 96, 3), (40, 48, 3), (20, 24, 3)]
    np.testing.assert_allclose([level.mean(dtype=float) - 30000 for level in levels], color_image.mean(), atol=0.1)
    with pytest.raises(InputError, match="between 0 and 1"):
        pyramid(color_image, 2)
