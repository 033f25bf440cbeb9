"""Optical flow under a large translation or a global intensity change."""

import numpy as np
import pytest
from skimage import data

from patchprior import optical_flow


@pytest.mark.parametrize("data_term", ["charbonnier", "l2"])
@pytest.mark.parametrize(
    ("shape", "translation", "gain", "offset"),
    [
        ((320, 320), (80, 0), 1, 0),
        ((300, 300), (-70, 110), 1, 0),
        ((48, 400), (40, 0), 1, 0),
        ((256, 256), (5, 0), 1, 2000),
        ((256, 256), (5, 0), 255, 0),
        ((256, 256), (-80, 30), 0.6, -50),
    ],
)
def test_recovers_translation(shape, translation, gain, offset, data_term):
    scene = data.astronaut()[..., 1].astype(float)
    dx, dy = translation
    top = max(-dy, 0)
    left = max(-dx, 0)
    reference = scene[top + dy :, left + dx :][: shape[0], : shape[1]]
    moving = gain * scene[top:, left:][: shape[0], : shape[1]] + offset
    flow = optical_flow(reference, moving, data_term=data_term)
    overlap = flow[top : shape[0] - max(dy, 0), left : shape[1] - max(dx, 0)]
    assert np.median(np.linalg.norm(overlap - translation, axis=2)) < 0.1


def test_periodic_texture_keeps_the_smallest_translation():
    rows, columns = np.indices((200, 203))
    scene = np.sin(columns / 5) * np.sin(rows / 7)
    flow = optical_flow(scene[:, 3:], scene[:, :-3])
    assert np.median(np.linalg.norm(flow - (3, 0), axis=2)) < 0.1
