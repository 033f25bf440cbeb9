"""An interrupted run leaves no output, and the next one reuses exactly the chunks that are still right."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from patchprior import FileError, denoise_file, open_image
from patchprior._utils.errors import PatchpriorWarning
from patchprior.restoration.streaming import identity, job
from patchprior.restoration.streaming.tasks import ChunkTask
from tests.streaming.stacks import PLANE_BYTES, GammaBlur, denoise_in_memory, list_files
from tests.subprocesses import DEADLOCK_TIMEOUT

WORK_DIRECTORY = Path(".output.tif.partial")
KILLED_PROGRAM = """
import os, signal, sys
import patchprior
from patchprior.image import lazy_array
from patchprior.io import reading
from patchprior.restoration.streaming import job
from tests.streaming.stacks import GammaBlur

reading.MIN_STREAMING_BYTES = 1
job.PER_PLANE_CHUNK_BYTES = lazy_array.MAX_SLAB_BYTES = int(sys.argv[3])

def kill_halfway(description, completed, total):
    if description == sys.argv[2] and completed > total / 2:
        os.kill(os.getpid(), signal.SIGKILL)

patchprior.denoise_file("input.tif", sys.argv[1], 20, GammaBlur(), progress_callback=kill_halfway)
"""


@pytest.fixture
def computed_chunks(monkeypatch):
    """The first plane of each chunk that this process has denoised."""
    first_planes = []
    run_task = ChunkTask.run

    def record_task(task, *arguments):
        first_planes.append(task.tile.target[0].start)
        return run_task(task, *arguments)

    monkeypatch.setattr(ChunkTask, "run", record_task)
    return first_planes


def interrupt_halfway(prior=None):
    """Leave the first three of six chunks."""

    def cancel(description, completed, total):
        if description == "Denoising" and completed >= total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        denoise_file("input.tif", "output.tif", 20, prior or GammaBlur(), progress_callback=cancel)


def run_and_compare(computed_chunks, output="output.tif", **options):
    """Return the first plane of each chunk that a complete and correct run computes."""
    options = {"sigma": 20, "prior": GammaBlur()} | options
    computed_chunks.clear()
    denoise_file("input.tif", output, **options)
    np.testing.assert_array_equal(open_image(output).data, denoise_in_memory("input.tif", **options).data, strict=True)
    assert list_files() == ["input.tif", output]
    return computed_chunks


@pytest.mark.filterwarnings("ignore:.*does not store this metadata")
@pytest.mark.parametrize(
    ("output", "phase", "expected_chunks"), [("output.tif", "Denoising", [9, 12, 15]), ("output.zarr", "Writing", [])]
)
def test_run_resumes_after_sigkill(stack, computed_chunks, output, phase, expected_chunks):
    command = [sys.executable, "-c", KILLED_PROGRAM, output, phase, str(job.PER_PLANE_CHUNK_BYTES)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.run(command, env=environment, timeout=DEADLOCK_TIMEOUT).returncode == -signal.SIGKILL
    assert list_files() == [f".{output}.partial", "input.tif"]

    assert run_and_compare(computed_chunks, output) == expected_chunks


def test_interrupted_run_keeps_existing_output(stack):
    Path("output.tif").write_text("earlier result")

    interrupt_halfway()

    assert Path("output.tif").read_text() == "earlier result"


def test_thread_count_does_not_prevent_resuming(stack, computed_chunks):
    interrupt_halfway()

    assert run_and_compare(computed_chunks, workers=1) == [9, 12, 15]


@pytest.mark.parametrize("options", [{"sigma": 21}, {"prior": GammaBlur(5)}, {"amount": 0.9}, {"dtype": "int16"}])
def test_other_settings_restart_run(stack, computed_chunks, options):
    interrupt_halfway()

    with pytest.warns(PatchpriorWarning, match="starting again"):
        assert len(run_and_compare(computed_chunks, **options)) == 6


def test_edited_model_with_same_name_restarts_run(stack, computed_chunks):
    def make_model(blur_sigma):
        return lambda image, sigma: ndimage.gaussian_filter(image, blur_sigma)

    interrupt_halfway(make_model(1.0))
    assert len(run_and_compare(computed_chunks, prior=make_model(1.0))) == 3

    interrupt_halfway(make_model(1.0))
    with pytest.warns(PatchpriorWarning, match="starting again"):
        assert len(run_and_compare(computed_chunks, prior=make_model(1.05))) == 6


@pytest.mark.filterwarnings("ignore:.*starting again")
@pytest.mark.parametrize(("plane", "change", "expected_chunks"), [(4, 50, [3, 9, 12, 15]), (17, 9000, range(0, 18, 3))])
def test_changed_pixel_is_detected_despite_equal_size_and_time(stack, computed_chunks, plane, change, expected_chunks):
    """The second change widens the range, and so alters the result of the chunks that do not contain it."""
    interrupt_halfway()
    status = Path("input.tif").stat()
    stack[plane, 20, 20] += change
    tifffile.imwrite("input.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    os.utime("input.tif", ns=(status.st_atime_ns, status.st_mtime_ns))

    assert run_and_compare(computed_chunks) == list(expected_chunks)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-99] + bytes(99)])
def test_damaged_chunk_is_recomputed(stack, computed_chunks, damage):
    interrupt_halfway()
    path = next(WORK_DIRECTORY.glob("*.chunk"))
    path.write_bytes(damage(path.read_bytes()))

    assert len(run_and_compare(computed_chunks)) == 4


def test_damaged_manifest_restarts_run(stack, computed_chunks):
    interrupt_halfway()
    (WORK_DIRECTORY / "job.safetensors").write_text("damaged")

    with pytest.warns(PatchpriorWarning, match="starting again"):
        assert len(run_and_compare(computed_chunks)) == 6


def test_input_that_changes_during_run_gives_no_output(stack):
    def rewrite_input(description, completed, total):
        if description == "Denoising" and completed == total / 2:
            tifffile.imwrite("input.tif", stack[::-1], imagej=True, metadata={"axes": "ZYX"})
            os.utime("input.tif", (0, 0))

    with pytest.raises(FileError, match="changed while"):
        denoise_file("input.tif", "output.tif", 20, GammaBlur(), progress_callback=rewrite_input)

    assert not Path("output.tif").exists()


def test_concurrent_run_with_same_output_is_rejected(stack):
    rejected_phases = set()

    def start_second_run(description, completed, total):
        with pytest.raises(FileError, match="another run is writing"):
            denoise_file("input.tif", "output.tif", 30, GammaBlur(5))
        rejected_phases.add(description)

    denoise_file("input.tif", "output.tif", 20, GammaBlur(), progress_callback=start_second_run)

    assert len(rejected_phases) == 3
    np.testing.assert_array_equal(open_image("output.tif").data, denoise_in_memory("input.tif").data)


def test_lack_of_disk_space_is_reported_before_denoising(stack, computed_chunks, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=stack.nbytes - 1))

    with pytest.raises(FileError, match=f"need {stack.nbytes:,} bytes"):
        denoise_file("input.tif", "output.tif", 20, GammaBlur())

    assert (computed_chunks, list_files()) == ([], ["input.tif"])


@pytest.mark.parametrize(("max_file_bytes", "expected_count"), [(3 * PLANE_BYTES, 6), (17 * PLANE_BYTES, 0)])
def test_run_resumes_after_full_disk(stack, computed_chunks, monkeypatch, max_file_bytes, expected_count):
    """The first limit stops the first chunk, and the second the output."""
    monkeypatch.setattr(identity, "PROBE_SIZE", 8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        with pytest.raises(FileError, match="cannot write"):
            denoise_file("input.tif", "output.tif", 20, GammaBlur())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert not Path("output.tif").exists()
    assert len(run_and_compare(computed_chunks)) == expected_count
