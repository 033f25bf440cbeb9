"""Overlapping first runs on one empty kernel cache, with one process killed in each round."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

ROUND_COUNT = 20
CHANNEL_COUNTS = 1, 3, 1, 3
# Total variation compiles fastest, and its kernel is specialized on the channel count.
PROGRAM = """
import hashlib, sys
import numpy as np
import patchprior
for channel_count in sys.argv[1:]:
    image = np.random.default_rng(0).integers(256, size=(48, 64, int(channel_count)), dtype=np.uint8).squeeze()
    print(hashlib.sha256(patchprior.denoise(image, 25, "tv").tobytes()).hexdigest())
"""


def start_process(cache_directory, *channel_counts):
    command = [sys.executable, "-c", PROGRAM, *map(str, channel_counts)]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def read_digests(process):
    """Return the hashes of the output pixels, or None if the process failed."""
    output, _ = process.communicate()
    return output.split() if process.returncode == 0 else None


def run(data):
    rng = np.random.default_rng(0)
    expected_digests = {}
    start_time = time.monotonic()
    for channel_count in (1, 3):
        with tempfile.TemporaryDirectory() as cache_directory:
            (expected_digests[channel_count],) = read_digests(start_process(cache_directory, channel_count))
    max_kill_delay = (time.monotonic() - start_time) / 2
    kill_count = 0
    while kill_count < ROUND_COUNT:
        with tempfile.TemporaryDirectory() as cache_directory:
            start_time = time.monotonic()
            processes = [(count, start_process(cache_directory, count)) for count in CHANNEL_COUNTS]
            _, killed_process = processes.pop(rng.integers(len(processes)))
            kill_delay = rng.uniform(0, max_kill_delay)
            time.sleep(kill_delay)
            killed_process.kill()
            was_killed = read_digests(killed_process) is None
            matches = [read_digests(process) == [expected_digests[count]] for count, process in processes]
            max_kill_delay = time.monotonic() - start_time
            later_process = start_process(cache_directory, *expected_digests)
            matches.append(read_digests(later_process) == list(expected_digests.values()))
        kill_count += was_killed
        outcome = f"Round {kill_count}: killed" if was_killed else "Extra round: finished before the kill"
        yield (
            f"{outcome} at {kill_delay:.1f} s",
            f"{sum(matches)} of {len(matches)} surviving and later runs give the expected pixels",
        )
