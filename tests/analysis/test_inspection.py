import numpy as np

from patchprior import ExternalMeans, NonLocalMeans, find_stable_mode, idealize, inspect_prior, probe, sample_prior


def test_data_range_of_the_image_does_not_apply_to_the_crop_or_the_test_patterns():
    image = probe("curves", 32).astype(np.uint16) * 16

    inspection = inspect_prior(image, "nlm-adaptive", 1, view_size=16, data_range=4095)

    np.testing.assert_array_equal(
        inspection.test_patterns.results["corners"]["nlm-adaptive"].flow,
        idealize(probe("corners", 32), "nlm-adaptive", 1).flow,
    )
    np.testing.assert_array_equal(
        inspection.views["nlm-adaptive"].stable_mode.image, find_stable_mode(inspection.crop, "nlm-adaptive", 10).image
    )


def test_samples_span_the_unit_range_for_any_data_range_of_the_prior():
    priors = [NonLocalMeans(radius="adaptive", data_range=data_range) for data_range in (1, 4095)]

    np.testing.assert_array_equal(*(sample_prior(prior, (16, 16), steps=10).image for prior in priors))


def test_views_of_external_means_do_not_depend_on_the_units_of_the_image():
    image = probe("curves", 32).astype(float)

    inspections = [
        inspect_prior(gain * image, ExternalMeans([gain * image[:12, :12]], tolerance=0), 1, view_size=16)
        for gain in (1, 256)
    ]

    np.testing.assert_allclose(*(result.views["model"].stable_mode.image for result in inspections), atol=1e-3)
    np.testing.assert_allclose(
        *(result.test_patterns.results["corners"]["model"].flow for result in inspections), atol=1e-3
    )
