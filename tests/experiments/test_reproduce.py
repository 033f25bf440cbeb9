import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import distributed
import numpy as np
import pytest

from patchprior import InputError, read_image, reproduce, write_image
from patchprior.cli.app import main


@pytest.fixture
def data_directory(image_directory, tmp_path):
    return shutil.copytree(image_directory, tmp_path / "images")


def measure_neighbors(data_directory, **options):
    return reproduce(data_directory, [1], **options).figures[1].table()["neighbors"]


def test_command_writes_every_figure_and_reports_unreadable_file(data_directory, capsys):
    (data_directory / "broken.png").write_bytes(b"not a PNG")
    output_directory = data_directory / "out"
    assert main(["reproduce", "--data", str(data_directory), "--quick", "-o", str(output_directory)]) == 1
    captured = capsys.readouterr()
    assert "broken.png" in captured.err
    assert re.search(r"6 \w+, 1 \w+", captured.out)
    for figure_number in range(2, 11):
        assert (output_directory / f"fig{figure_number}.pdf").exists()
        rows = list(csv.DictReader((output_directory / f"fig{figure_number}.csv").read_text().splitlines()))
        assert np.isfinite([[float(value) for value in row.values()] for row in rows]).all()
    assert {path.name for path in output_directory.glob("*-sweep.csv")} == {
        f"fig{figure_number}-sweep.csv" for figure_number in (1, 2, 3, 5, 6, 7, 8, 9)
    }
    assert "broken.png" in (output_directory / "report.html").read_text()


def test_sweeps_only_skips_the_fixed_settings(image_directory):
    reproduction = reproduce(image_directory, [4, 6], quick=True, sweeps_only=True)
    assert list(reproduction.sweeps) == [6]
    assert not reproduction.figures


def test_sweeps_only_rejects_figures_without_a_sweep(image_directory):
    with pytest.raises(InputError, match=r"sweeps_only.*got \[4, 10\]"):
        reproduce(image_directory, [4, 10], sweeps_only=True)


def test_nearest_error_decreases_with_database_size(image_directory):
    result = reproduce(image_directory, [5], quick=True).figures[5]
    small_database_errors, large_database_errors = (result[f"RMSE, means removed: {size} external"] for size in (2, 4))
    assert (large_database_errors <= small_database_errors).all()
    assert (large_database_errors < small_database_errors).any()
    assert "<iframe" in result._repr_html_()


def test_interrupted_run_resumes_and_changed_inputs_invalidate_cache(data_directory, tmp_path):
    def count_cached_jobs(**options):
        completed_counts = []
        result = measure_neighbors(
            data_directory,
            cache_directory=tmp_path / "cache",
            progress_callback=lambda _, completed, total: completed_counts.append(completed),
            **options,
        )
        np.testing.assert_array_equal(result, measure_neighbors(data_directory, **options))
        return completed_counts[0]

    def interrupt_after_three_jobs(_, completed, total):
        if completed == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure_neighbors(
            data_directory, cache_directory=tmp_path / "cache", progress_callback=interrupt_after_three_jobs, workers=1
        )
    assert count_cached_jobs() == 3
    assert count_cached_jobs(seed=1) == 0
    write_image(data_directory / "0.png", read_image(data_directory / "0.png")[::-1])
    assert count_cached_jobs() == 5


def test_only_identical_command_overwrites_unmodified_outputs(data_directory, monkeypatch):
    monkeypatch.chdir(data_directory)
    command = "reproduce 2 --data . --quick -o out"
    assert [main(command_line.split()) for command_line in (command, command, f"{command} --seed 1")] == [0, 0, 1]
    Path("out/fig2.csv").write_text("my notes")
    assert main(command.split()) == 1
    assert Path("out/fig2.csv").read_text() == "my notes"


@pytest.mark.filterwarnings("ignore")
def test_cluster_result_is_unchanged_by_worker_failure(image_directory):
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "dask", "worker", address, "--no-nanny", "--no-dashboard", "--nthreads=1"]
        workers = [subprocess.Popen([*command, "--host=127.0.0.1"], stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            result = measure_neighbors(
                image_directory,
                scheduler=address,
                progress_callback=lambda _, completed, total: completed == 1 and workers[0].kill(),
            )
            assert workers[0].wait(10) != 0
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    np.testing.assert_array_equal(result, measure_neighbors(image_directory))
