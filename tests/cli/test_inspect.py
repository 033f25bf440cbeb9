"""`patchprior inspect`, and constructor arguments and labels in `--prior`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from patchprior import InputError, inspect_prior, write_image
from patchprior.cli.app import main
from patchprior.cli.prior_parsing import make_prior_label, name_prior_texts, parse_prior
from patchprior.visualization.inspection import INSPECTION_FILENAMES

MODEL_SOURCE = """
from scipy import ndimage

class Blur:
    def __init__(self, widths, mode="reflect", note=""):
        self.arguments = widths, mode, note

    def __call__(self, image):
        return ndimage.gaussian_filter(image, self.arguments[0], mode=self.arguments[1], axes=(0, 1))
"""


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch, gray_image):
    monkeypatch.chdir(tmp_path)
    write_image("photo.png", gray_image[:32, :40])
    Path("model.py").write_text(MODEL_SOURCE)


def test_inspect_writes_every_view_of_the_model_and_the_references(capsys):
    prior = "model.py:Blur((1, 1), mode='wrap'),label=periodic"
    arguments = ["inspect", "photo.png", "--prior", prior, "--view-size", "16", "--iterations", "1", "--json"]

    assert main(arguments) == 0

    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["name"] for result in results] == ["periodic", "bm3d", "Gaussian blur (baseline)"]
    np.testing.assert_allclose(results[0]["eigenvalues"][:5], [1] + [np.exp(-2 * np.pi**2 / 256)] * 4, atol=0.002)
    assert {path.name for path in Path("out").iterdir()} == set(INSPECTION_FILENAMES)
    assert "version of numpy" in {row[0] for row in csv.reader(Path("out/settings.csv").read_text().splitlines())}
    assert main(arguments) == 1
    assert "--force" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("image", "message"), [(np.eye(8), "at least 16x16"), (np.ones((20, 20)), "constant")], ids=["small", "constant"]
)
def test_inspect_prior_rejects_image_without_a_usable_crop(image, message):
    with pytest.raises(InputError, match=message):
        inspect_prior(image)


def test_constructor_arguments_are_separate_from_settings():
    text = "model.py:Blur((1, 2), note='a),b=c'),value_range=(0, 255),label=my blur"

    prior = parse_prior(text)

    assert prior.model.arguments == ((1, 2), "reflect", "a),b=c")
    assert prior.value_range == (0, 255)
    assert make_prior_label(text) == "my-blur"


@pytest.mark.parametrize(
    ("text", "message"), [("model.py:Blur(print(1))", "Python literals"), ("model.py:Blur(1, size=2)", "size")]
)
def test_invalid_constructor_arguments_raise_input_error(text, message):
    with pytest.raises(InputError, match=message):
        parse_prior(text)


def test_labels_name_priors_and_must_be_unique():
    assert list(name_prior_texts(["tv", "bm3d,window=21,label=small", "tv"])) == ["tv", "small"]
    with pytest.raises(InputError, match="both have the label 'tv'"):
        name_prior_texts(["tv", "nlm,label=tv"])
