"""Time, peak memory and metrics of `patchprior reproduce`."""

import json

from benchmarks.measurement import measure_command


def run(data):
    for options in (["--quick"], []):
        output_directory = data.temporary_directory / f"reproduced{len(options)}"
        seconds, peak_gigabytes, stdout = measure_command(
            "reproduce", "--data", data.root / "bsd300", "-o", output_directory, "--json", *options
        )
        yield f"`{' '.join(['reproduce', *options])}`", f"{seconds:.0f} s, {peak_gigabytes:.1f} GB"
    for figure in json.loads(stdout)["results"]:
        title = figure.pop("title").partition(":")[0]
        yield from ((f"{title}: {name}", f"{value:.4g}") for name, value in figure.items())
