import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchprior._utils import fingerprint
from patchprior._utils.parallelism import limit_workers, map_parallel, split_range
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.padding import MARGIN, extract_reflected_region, pad_planes


@given(st.integers(1, 500), st.integers(1, 100), st.integers(1, 20))
def test_split_range_partitions_range(length, max_length, multiple):
    spans = split_range(length, max_length, multiple)
    assert [index for span in spans for index in range(*span)] == list(range(length))
    assert all(start % multiple == 0 and start < stop for start, stop in spans)


def test_map_parallel_runs_concurrently_and_preserves_order():
    barrier = threading.Barrier(3, timeout=30)
    with limit_workers(3):
        assert map_parallel(lambda item: (barrier.wait(), item)[1], range(6)) == list(range(6))


def test_map_parallel_propagates_worker_exception():
    with limit_workers(2), pytest.raises(ZeroDivisionError):
        map_parallel(lambda item: 1 / item, [3, 2, 0, 1])


def test_pooled_buffer_is_not_reused_while_view_exists():
    view = aligned_empty(300, 300)[5:]
    assert not np.shares_memory(view, aligned_empty(300, 300))
    assert aligned_empty(3, 5).ctypes.data % 64 == 0


@given(st.integers(1, 9), st.integers(1, 70), st.integers(-40, 80))
def test_padding_matches_numpy(height, width, left):
    planes = np.arange(2 * height * width, dtype=np.float32).reshape(2, height, width)
    padded = pad_planes(planes, 2)
    region = extract_reflected_region(planes, (-12, 15), (left, left + 20))
    right = padded.shape[2] - MARGIN - width
    np.testing.assert_array_equal(padded, np.pad(planes, [(0, 0), (2, 2), (MARGIN, right)], "edge"))
    expected = np.pad(planes, [(0, 0), (12, 15), (40, 100)], "symmetric")[:, :27, 40 + left : 60 + left]
    np.testing.assert_array_equal(region[..., :20], expected)


def test_fingerprint_changes_with_transitive_import(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / "top.py").write_text("from patchprior.middle import f\n")
    (tmp_path / "middle.py").write_text("from patchprior.bottom import g\n")
    fingerprints = set()
    for source in ("g = 1", "g = 2"):
        (tmp_path / "bottom.py").write_text(source)
        fingerprint.compute_fingerprint.cache_clear()
        fingerprints.add(fingerprint.compute_fingerprint(tmp_path / "top.py"))
    assert len(fingerprints) == 2
