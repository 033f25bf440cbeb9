"""The explorer's operations and HTTP interface. `test_explorer_page.py` drives its page."""

import numpy as np
import pytest
from skimage import data

import patchprior
from patchprior.priors.registry import PRIORS
from patchprior.visualization.explorer import Explorer
from patchprior.visualization.explorer_server import create_app

VALID_REQUEST = {"crop": [3, 5, 32, 24], "prior": 0}


@pytest.fixture
def explorer(tmp_path):
    patchprior.write_image(path := tmp_path / "photo.png", data.camera()[100:160, 200:280])
    return Explorer(path, patchprior.open_image(path), {"tv": PRIORS["tv"]}, tmp_path / "saved")


def test_save_result_recomputes_an_evicted_iteration_under_a_new_name(explorer, monkeypatch):
    monkeypatch.setattr("patchprior.visualization.explorer.MAX_CACHED_PIXELS", 32 * 24)
    header, *_ = explorer.start_run(VALID_REQUEST)

    paths = [explorer.save_result(VALID_REQUEST | {"id": header["id"], "iteration": n})["saved"] for n in (4, 50)]

    for (image_path, flow_path), iteration in zip(paths, (4, 50), strict=True):
        expected = patchprior.idealize(explorer.image_data.data[5:29, 3:35], "tv", iteration)
        np.testing.assert_array_equal(patchprior.read_image(image_path), expected.image)
        np.testing.assert_array_equal(patchprior.read_flow(flow_path), expected.flow)


@pytest.mark.parametrize(
    ("url", "request_options", "expected_status"),
    [
        ("/run", {"json": VALID_REQUEST, "headers": {"Origin": "http://localhost"}}, 200),
        ("/run", {"json": VALID_REQUEST, "headers": {"Origin": "http://localhost:9"}}, 403),
        ("/run", {"json": VALID_REQUEST, "headers": {"Host": "other.invalid"}}, 400),
        ("/save", {"data": "{}"}, 415),
        ("/save", {"json": VALID_REQUEST | {"id": 1, "iteration": 51}}, 400),
        ("/run", {"json": VALID_REQUEST | {"prior": "os:getcwd"}}, 400),
        ("/run", {"json": VALID_REQUEST | {"crop": [0, 0, 9999, 9]}}, 400),
        *(("/run", {"json": VALID_REQUEST | {"strength": strength}}, 400) for strength in ("1; ls", -5, 0, 1e9)),
        ("/run", {"json": []}, 400),
        ("/recurrence", {"json": {"x": -1, "y": 0}}, 400),
        ("/static/../explorer.py", {"json": {}}, 404),
    ],
)
def test_server_accepts_only_valid_same_origin_requests(explorer, url, request_options, expected_status):
    assert create_app(explorer).test_client().post(url, **request_options).status_code == expected_status
