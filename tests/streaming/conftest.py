import numpy as np
import pytest
import tifffile

from patchprior.image import lazy_array
from patchprior.io import reading
from patchprior.restoration.streaming import job
from tests.streaming.stacks import PLANE_BYTES, make_stack


@pytest.fixture(autouse=True)
def small_chunks(tmp_path, monkeypatch):
    """Stream every stack, in chunks of three planes of `make_stack`, in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "MIN_STREAMING_BYTES", 1)
    monkeypatch.setattr(job, "CHUNK_BYTES", 2 * 3 * PLANE_BYTES)
    monkeypatch.setattr(job, "PER_PLANE_CHUNK_BYTES", 2 * 3 * PLANE_BYTES)
    monkeypatch.setattr(lazy_array, "MAX_SLAB_BYTES", 2 * PLANE_BYTES)


@pytest.fixture
def stack(small_chunks):
    """The 18 planes of `input.tif`, which make six chunks."""
    values = make_stack(18).astype(np.uint16)
    tifffile.imwrite("input.tif", values, imagej=True, metadata={"axes": "ZYX"})
    return values
