"""Streaming on a real Dask scheduler, which the tests start on the loopback interface."""

import os
import socket
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import distributed
import numpy as np
import pytest

from patchprior import PatchpriorError, denoise_file, open_image
from patchprior._utils import cluster as cluster_module
from patchprior._utils.errors import PatchpriorWarning
from patchprior.cli.app import main
from patchprior.restoration.streaming.tasks import ChunkTask
from tests.streaming.stacks import GammaBlur, denoise_in_memory, list_files
from tests.subprocesses import DEADLOCK_TIMEOUT

pytestmark = pytest.mark.filterwarnings("ignore")


@dataclass(frozen=True)
class FatalBlur(GammaBlur):
    """It kills the worker that has `FATAL_WORKER` set, in the middle of a chunk. Others wait until then."""

    def denoise_planes(self, planes, sigma):
        marker = Path(os.environ.get("KILL_MARKER", "."))
        if "FATAL_WORKER" in os.environ:
            marker.touch()
            os.kill(os.getpid(), 9)
        deadline = time.monotonic() + DEADLOCK_TIMEOUT
        while not marker.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return super().denoise_planes(planes, sigma)


def test_command_survives_death_of_one_of_two_workers(stack, tmp_path_factory, monkeypatch):
    worker_directory = tmp_path_factory.mktemp("workers")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "KILL_MARKER": "killed"}
    expected = denoise_in_memory("input.tif").data
    monkeypatch.setattr(ChunkTask, "run", lambda *_: pytest.fail("a chunk ran on the client"))
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "dask", "worker", address, "--host=127.0.0.1", "--nthreads=1"]
        command += ["--no-nanny", "--no-dashboard"]
        workers = [
            subprocess.Popen(command, cwd=worker_directory, env=environment | variables, stderr=subprocess.DEVNULL)
            for variables in ({"FATAL_WORKER": "1"}, {})
        ]
        try:
            cluster.wait_for_workers(2, timeout=DEADLOCK_TIMEOUT)
            options = ["--prior", "tests.streaming.test_cluster:FatalBlur", "--sigma", "20", "--scheduler", address]
            assert main(["denoise", "input.tif", "-o", "output.tif", *options]) == 0
            assert [workers[0].wait(DEADLOCK_TIMEOUT), workers[1].poll()] == [-9, None]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()

    np.testing.assert_array_equal(open_image("output.tif").data, expected)
    assert list_files() == ["input.tif", "output.tif"]


def test_run_resumes_locally_after_loss_of_scheduler(stack):
    def stop_cluster_halfway(description, completed, total):
        if description == "Denoising" and completed == total / 2:
            cluster.close()

    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp://"}
    with distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster:
        arguments = {"scheduler": cluster.scheduler_address, "progress_callback": stop_cluster_halfway}
        with pytest.raises(PatchpriorError, match="lost the connection"):
            denoise_file("input.tif", "output.tif", 20, GammaBlur(), **arguments)
    assert len(list(Path(".output.tif.partial").glob("*.chunk"))) == 3

    with warnings.catch_warnings(action="error", category=PatchpriorWarning):  # A restart would warn.
        denoise_file("input.tif", "output.tif", 20, GammaBlur())

    np.testing.assert_array_equal(open_image("output.tif").data, denoise_in_memory("input.tif").data)


def test_unreachable_scheduler_is_one_error_line(stack, monkeypatch, capsys):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # It does not listen, so connections are refused.
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        assert main(["denoise", "input.tif", "-o", "output.tif", "--sigma", "20", "--scheduler", address]) == 1

    assert capsys.readouterr().err == f"error: cannot connect to scheduler={address!r}; start it, or omit scheduler\n"
    assert list_files() == ["input.tif"]
