"""The report of `denoise`: each image before and after, and the removed noise."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from patchprior._utils.errors import FileError
from patchprior._utils.paths import quote_path
from patchprior._utils.typing import Array
from patchprior.image.data import ImageData
from patchprior.image.metadata import ChannelMode
from patchprior.restoration.denoising.residual import compute_residual
from patchprior.visualization.measures import Measure
from patchprior.visualization.rendering import DisplayMapper, encode_data_uri
from patchprior.visualization.report import REPORT_FILENAME, Report, Section, write_files

MAX_VIEWER_COUNT = 8
"""Each viewer embeds three lossless images, so this bounds the size of the page."""
MAX_CROP_SIZE = 1024
"""In pixels. A larger image is cropped, since downsampling would average its noise away."""
_RESIDUAL_RANGE = 3
"""In multiples of the residual's RMS: the magnitude that is displayed as black or white."""
_INTRODUCTION = (
    "Each image is shown before and after denoising, with the residual, which is what was removed. Zoom in on any of "
    "them, and the others follow. A good residual is featureless grain: an outline in it is detail that was lost."
)
_MEASURES = {
    "noise": Measure(
        "Noise (the file's units)",
        "Sigma is the standard deviation. With a gain, the variance at brightness x is gain * (x - offset) + "
        "read noise^2. Correlation is between adjacent pixels. For a stack, this is the model of a typical plane.",
    ),
    "residual": Measure("Residual RMS (the file's units)", "The root mean square of before minus after, as shown."),
    "amount": Measure("Amount (fraction)", "The part of the noise that was to be removed."),
}


@dataclass
class DenoisingReport:
    """Collects the results of a batch, and keeps only their encoded crops."""

    prior_name: str
    is_noise_estimated: bool
    channels: ChannelMode = "auto"
    command: str = ""
    sections: list[Section] = field(default_factory=list, init=False)

    def add_result(self, name: str, noisy: ImageData, denoised: ImageData) -> None:
        """Add a section for each series. It has a viewer for each channel, up to `MAX_VIEWER_COUNT` in total."""
        series_pairs = list(zip(noisy.list_series(), denoised.list_series(), strict=True))
        for series_number, (noisy_series, denoised_series) in enumerate(series_pairs, 1):
            heading = f"{name}, series {series_number}" if len(series_pairs) > 1 else name
            self.sections.extend(self._generate_sections(heading, noisy_series, denoised_series))

    def write(self, path: Path) -> list[Path]:
        """Write the page, and return its path in a list. Without results, write nothing."""
        if not self.sections:
            return []
        report = Report(f"Denoised by {self.prior_name}", self.sections, self.command, _INTRODUCTION)
        return write_files(path.parent, {path.name: report.write_html})

    def _generate_sections(self, heading: str, noisy: ImageData, denoised: ImageData) -> Iterator[Section]:
        parameters = denoised.history[-1].parameters
        metrics = {"noise": str(parameters["noise"]), "amount": parameters["amount"]}
        noise_text = f"{'Estimated' if self.is_noise_estimated else 'Given'} noise: {parameters['noise']}."
        viewer_count = MAX_VIEWER_COUNT - sum(section.viewer is not None for section in self.sections)
        if not viewer_count:
            text = f"{noise_text} Only the first {MAX_VIEWER_COUNT} images are shown."
            yield Section(heading, text, metrics=metrics, measures=_MEASURES)
            return
        noisy_region, region_text = _select_region(noisy)
        noisy_images = noisy_region.split_images(self.channels)
        denoised_images = _select_region(denoised)[0].split_images(self.channels)
        for suffix in list(noisy_images)[:viewer_count]:
            viewer, residual_rms = _build_viewer_data(noisy_images[suffix], denoised_images[suffix])
            yield Section(
                heading + suffix.replace("-page", ", plane ").replace("-channel", ", channel "),
                f"{noise_text} {region_text}".rstrip(),
                viewer,
                metrics=metrics | {"residual": residual_rms},
                measures=_MEASURES,
            )


def resolve_report_path(path: Path) -> Path:
    """Return `path` if it names an HTML file, or the report's path within it if it names a directory."""
    if path.is_dir() or not path.suffix:
        return path / REPORT_FILENAME
    if path.suffix.lower() not in (".html", ".htm"):
        raise FileError(f"--report must be an .html file or a directory; got {quote_path(path)}")
    return path


def _select_region(series: ImageData) -> tuple[ImageData, str]:
    """Return a center crop of the middle plane along T and Z, and a sentence that identifies it."""
    slices = dict.fromkeys(series.axes, slice(None))
    ranges = []
    for axis, size in series.sizes.items():
        length = min(size, {"T": 1, "Z": 1, "Y": MAX_CROP_SIZE, "X": MAX_CROP_SIZE}.get(axis, size))
        if length < size:
            start = (size - length) // 2
            slices[axis] = slice(start, start + length)
            ranges.append(f"{axis} {start}{f' to {start + length - 1}' * (length > 1)} of {size}")
    index = tuple(slices.values())
    valid_mask = None if series.valid_mask is None else np.asarray(series.valid_mask[index])
    region = replace(series, data=np.asarray(series.data[index]), valid_mask=valid_mask)
    return region, f"Shown: {', '.join(ranges)}, counted from 0." if ranges else ""


def _build_viewer_data(noisy: Array, denoised: Array) -> tuple[dict[str, Any], float]:
    """Return the viewer's data, with one display range for before and after, and the RMS of the residual."""
    residual = np.ma.masked_invalid(compute_residual(noisy, denoised))
    residual_rms = float(np.sqrt(np.mean(np.square(residual.compressed(), dtype=float)))) if residual.count() else 0.0
    limit = _RESIDUAL_RANGE * residual_rms
    residual_levels = np.rint(127.5 * (1 + residual.filled(0) / (limit or 1))).clip(0, 255).astype(np.uint8)
    display_mapper = DisplayMapper(noisy)
    panels = [
        ("After", "The same display range as before.", display_mapper(denoised)),
        ("Residual", f"Before minus after. Gray is 0, and white is {limit:.3g}.", PIL.Image.fromarray(residual_levels)),
    ]
    viewer = {
        "width": noisy.shape[1],
        "height": noisy.shape[0],
        "originalName": "Before",
        "original": encode_data_uri(display_mapper(noisy)),
        "panels": [
            {"name": name, "description": description, "frames": [{"image": encode_data_uri(image)}]}
            for name, description, image in panels
        ],
    }
    return viewer, residual_rms
