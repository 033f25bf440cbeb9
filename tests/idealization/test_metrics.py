import pickle

import numpy as np
import pytest
from scipy import ndimage

from patchprior import idealize
from patchprior.idealization.metrics import Validation, blur_to_detail, compute_detail, validate_flow


def test_validation_unpacks_as_three_values_and_keeps_sharpness():
    validation = pickle.loads(pickle.dumps(Validation(1.0, 0.9, 0.0, 0.95)))
    assert tuple(validation) == (1.0, 0.9, 0.0)
    assert validation.sharpness == 0.95
    assert "sharpness=0.95" in repr(validation)


def test_sharpness_is_ratio_of_fine_detail(gray_image):
    result = idealize(gray_image / 255, "tv", 5, plain=True)
    details = [np.std(image - ndimage.gaussian_filter(image, 1)) for image in (result.image, result.original)]
    assert details[0] < 0.9 * details[1]
    assert result.validate().sharpness == pytest.approx(details[0] / details[1], rel=1e-3)


@pytest.mark.parametrize("sharpness", [0.3, 0.9, 1.0, 1.2])
def test_control_matches_sharpness_up_to_1(gray_image, sharpness):
    planes = gray_image[None].astype(np.float32)
    control = blur_to_detail(planes, sharpness * compute_detail(planes))
    assert compute_detail(control) / compute_detail(planes) == pytest.approx(min(sharpness, 1), abs=0.005)


def test_blur_from_resampling_earns_no_gain(gray_image):
    result = idealize(gray_image, "tv", 1)
    validation = validate_flow(result.problem.working_image, np.full_like(result.state.flow, 0.5), seed=0)
    assert validation.sharpness < 0.95
    assert validation.gain < 0.1


def test_validation_is_invariant_to_units(gray_image):
    expected = idealize(gray_image, "tv", 10).validate()
    assert expected.gain > 0.2
    for converted in (gray_image / 5000, gray_image * 1e-9, gray_image.astype(np.uint16) * 16 + 30000):
        validation = idealize(converted, "tv", 10).validate()
        assert (*validation, validation.sharpness) == pytest.approx((*expected, expected.sharpness), abs=0.01)
