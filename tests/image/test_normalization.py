import numpy as np
import pytest

from patchprior import InputError
from patchprior.image.normalization import Normalization, NormalizedImage


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.uint8([3, 9]), Normalization(0, 255, True)),
        (np.float32([-0.1, 0.9]), Normalization(0, 1, True)),
        (np.uint16([100, 4100]), Normalization(100, 4000, False)),
        (np.float32([np.nan, 20, 30]), Normalization(20, 10, False)),
    ],
)
def test_normalization_follows_dtype_and_range(values, expected):
    assert NormalizedImage(values[None]).normalization == expected


def test_data_set_normalization_overrides_that_of_the_image():
    normalized = NormalizedImage(np.uint16([[150, 200]]), normalization=Normalization(100, 200, False))
    np.testing.assert_array_equal(normalized.planes, [[[0.25, 0.5]]])


def test_infinite_values_are_rejected():
    with pytest.raises(InputError, match="1 infinite"):
        NormalizedImage([[np.nan, np.inf, 0]])
