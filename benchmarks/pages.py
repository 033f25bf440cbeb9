"""Report size and explorer latency."""

import shutil
import threading
import time

from playwright.sync_api import sync_playwright
from skimage import data as samples

import patchprior
from benchmarks.measurement import format_milliseconds, measure_command
from patchprior.priors.registry import PRIORS
from patchprior.visualization.explorer import ITERATION_COUNT, Explorer
from patchprior.visualization.explorer_server import create_server


def run(data):
    path = data.temporary_directory / "astronaut.png"
    image = samples.astronaut()
    patchprior.write_image(path, image)
    prior_options = [f"--prior={name}" for name in ("tv", "nlm", "bm3d", "bm3d-fast", "shrinkage-fields", "auto")]
    measure_command("compare", path, *prior_options, "--seeds=1", "-o", data.temporary_directory / "compared")
    yield (
        "A report of six priors, 512x512 in color",
        f"{(data.temporary_directory / 'compared/report.html').stat().st_size / 1e6:.1f} MB",
    )
    explorer = Explorer(path, patchprior.open_image(path), {"nlm": PRIORS["nlm"]}, data.temporary_directory)
    with create_server(explorer) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{server.port}/")
        page.get_by_text("Done").wait_for()
        timestamps = [time.perf_counter()]
        page.evaluate("void applyForm()")
        for prefix in ("Iteration", "Done"):
            page.wait_for_function(
                "prefix => document.getElementById('status').textContent.startsWith(prefix)", arg=prefix
            )
            timestamps.append(time.perf_counter())
        server.shutdown()
    yield (
        "The explorer in Chromium, `nlm`, 256x256 in color: first frame",
        format_milliseconds(timestamps[1] - timestamps[0]),
    )
    yield "Subsequent frames", f"{(ITERATION_COUNT - 1) / (timestamps[2] - timestamps[1]):.0f} frames per second"
