"""The explorer's operations. Each browser tab holds its own state, and sends it with each request as numbers."""

import hashlib
import itertools
import math
import os
import secrets
import shlex
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchprior._utils.errors import InputError, describe_exception
from patchprior._utils.typing import Image
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.idealization.api import idealize_rounds
from patchprior.idealization.result import Idealization
from patchprior.image.containers import restore_mask
from patchprior.image.data import ImageData
from patchprior.io.flo import write_flow
from patchprior.io.writing import save_image, select_lossless_suffix, write_image
from patchprior.priors.base import Prior
from patchprior.priors.placement import supports_device
from patchprior.recurrence.intensity import PATCH_SIZE
from patchprior.recurrence.lookup import MATCH_COUNT, TARGET_NEIGHBOR_COUNT, find_patch_recurrence
from patchprior.visualization.idealization import METHOD_TEXT
from patchprior.visualization.rendering import DisplayMapper, colorize_flow, encode_data_uri
from patchprior.visualization.report import FileWriters, render_template, write_files
from patchprior.visualization.viewer import build_flow_data, build_frame_data, build_panel_caption

ITERATION_COUNT = 50
MAX_CACHED_PIXELS = 1 << 25
"""Bounds the iterations that are kept for saving, at 12 bytes per pixel. Older ones are computed again."""
_CROP_SIZES = 128, 256, 512, 1024  # Pixels.
_DEFAULT_CROP_SIZE = 256  # Pixels.
_MIN_STRENGTH = 1  # 8-bit intensity units.
_MAX_STRENGTH = 200  # 8-bit intensity units.
_RECURRENCE_SEARCH_RADIUS = 512  # Pixels.
_RUN_ID_BITS = 48  # JavaScript represents these integers exactly.
_COMMAND_DIGEST_LENGTH = 8  # Hexadecimal digits.


class RunSettings(NamedTuple):
    """The validated form of a tab."""

    prior_name: str
    crop: tuple[int, int, int, int]
    """Left, top, width and height."""
    strength: float | None


@dataclass
class Explorer:
    """Idealizes crops of one image, saves any of their iterations, and finds patch matches."""

    path: Path
    image_data: ImageData
    """With a single plane."""
    priors: Mapping[str, Prior]
    """Keyed by the value of `--prior` that selects each one."""
    output_directory: Path
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `idealize` that apply to every run."""

    def __post_init__(self) -> None:
        self._image = _get_plane(self.image_data)
        self._display_mapper = DisplayMapper(self._image)
        self._cached_results: OrderedDict[tuple[int, RunSettings, int], Idealization] = OrderedDict()
        self._cache_lock = threading.Lock()
        self._save_lock = threading.Lock()

    def render_page(self) -> str:
        """Return the explorer's HTML document."""
        height, width = self._image.shape[:2]
        config = {
            "width": width,
            "height": height,
            "iterationCount": ITERATION_COUNT,
            "priors": [build_panel_caption(name, prior) for name, prior in self.priors.items()],
            "image": encode_data_uri(self._display_mapper(self._image), lossless=False),
        }
        page = render_template(
            "explorer.html",
            name=self.path.name,
            config=config,
            crop_sizes=_CROP_SIZES,
            default_crop_size=_DEFAULT_CROP_SIZE,
            min_strength=_MIN_STRENGTH,
            max_strength=_MAX_STRENGTH,
            match_count=MATCH_COUNT,
            search_radius=_RECURRENCE_SEARCH_RADIUS,
            method_text=METHOD_TEXT,
        )
        return page.encode(errors="replace").decode()  # A file name may not be valid UTF-8.

    def start_run(self, request: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Validate `request`, and return a stream of messages. The run ends when its consumer stops reading."""
        settings = self._parse_settings(request)
        return self._generate_messages(settings, self._idealize_crop(settings))

    def save_result(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Write the image and the flow of `request["iteration"]` under an unused file name."""
        settings = self._parse_settings(request)
        iteration = request["iteration"]
        validate_integer("iteration", iteration, 1, ITERATION_COUNT)
        validate_integer("id", request["id"], 0)
        cached_result = self._cached_results.get((request["id"], settings, iteration))
        result = replace(cached_result or next(itertools.islice(self._idealize_crop(settings), iteration - 1, None)))
        crop_data = self.image_data.crop(*settings.crop)
        warped_data = crop_data.with_images([restore_mask(_get_plane(crop_data), result.image)])
        with self._save_lock:
            existing_names = [path.name for path in self.output_directory.glob("*")]
            stems = (f"{self.path.stem}-explored-{index}" for index in itertools.count(1))
            stem = next(stem for stem in stems if not any(name.startswith(f"{stem}.") for name in existing_names))
            writers: FileWriters = {
                stem + select_lossless_suffix(warped_data, self.path): lambda path: save_image(path, warped_data),
                f"{stem}.flo": lambda path: write_flow(path, result.flow),
            }
            if request.get("withFlowImage"):
                writers[f"{stem}.flow.png"] = lambda path: write_image(path, colorize_flow(result.flow))
            return {"saved": list(map(str, write_files(self.output_directory, writers)))}

    def query_recurrence(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Find matches of the patch at `x`, `y` within `_RECURRENCE_SEARCH_RADIUS`, in display intensities."""
        for axis_name, axis_length in zip("yx", self._image.shape, strict=False):
            validate_number(axis_name, request[axis_name])
            validate_integer(axis_name, math.floor(request[axis_name]), 0, axis_length - 1)
        row = int(request["y"])
        column = int(request["x"])
        top = max(row - _RECURRENCE_SEARCH_RADIUS, 0)
        left = max(column - _RECURRENCE_SEARCH_RADIUS, 0)
        search_region = self._image[top : row + _RECURRENCE_SEARCH_RADIUS, left : column + _RECURRENCE_SEARCH_RADIUS]
        luma = np.asarray(self._display_mapper(search_region).convert("F"))
        if min(luma.shape) < PATCH_SIZE:
            raise InputError(f"image of shape {self._image.shape} is smaller than a {PATCH_SIZE}x{PATCH_SIZE} patch")
        recurrence = find_patch_recurrence(luma, row - top, column - left)
        scales = [
            scale._asdict() | {"matches": [match._asdict() for match in scale.matches]} for scale in recurrence.scales
        ]
        return recurrence._asdict() | {"scales": scales, "origin": [left, top], "neighborCount": TARGET_NEIGHBOR_COUNT}

    def _parse_settings(self, request: Mapping[str, Any]) -> RunSettings:
        left, top, width, height = request["crop"]
        image_height, image_width = self._image.shape[:2]
        validate_integer("crop height", height, 1, min(image_height, max(_CROP_SIZES)))
        validate_integer("crop width", width, 1, min(image_width, max(_CROP_SIZES)))
        validate_integer("crop top", top, 0, image_height - height)
        validate_integer("crop left", left, 0, image_width - width)
        validate_integer("prior", request["prior"], 0, len(self.priors) - 1)
        if (strength := request.get("strength")) is not None:
            validate_number("strength", strength, positive=True)
            if not _MIN_STRENGTH <= strength <= _MAX_STRENGTH:
                raise InputError(f"strength must be from {_MIN_STRENGTH} to {_MAX_STRENGTH}; got {strength}")
        return RunSettings(list(self.priors)[request["prior"]], (left, top, width, height), strength)

    def _get_options(self, settings: RunSettings) -> dict[str, Any]:
        """Return the keyword arguments of `idealize`."""
        options = {"strength": settings.strength, **self.options}
        if not supports_device(self.priors[settings.prior_name]):
            options.pop("device", None)
        return options

    def _get_crop(self, settings: RunSettings) -> Image:
        return _get_plane(self.image_data.crop(*settings.crop))

    def _idealize_crop(self, settings: RunSettings) -> Iterator[Idealization]:
        return idealize_rounds(
            self._get_crop(settings), self.priors[settings.prior_name], **self._get_options(settings)
        )

    def _generate_messages(self, settings: RunSettings, results: Iterator[Idealization]) -> Iterator[dict[str, Any]]:
        """Yield the run's ID with the original crop, and then one frame per iteration."""
        run_id = secrets.randbits(_RUN_ID_BITS)
        yield {"id": run_id, "original": encode_data_uri(self._display_mapper(self._get_crop(settings)))}
        try:
            for iteration, result in enumerate(itertools.islice(results, ITERATION_COUNT), 1):
                self._cache_result((run_id, settings, iteration), result)
                frame = build_frame_data(result, self._display_mapper) | build_flow_data(result.flow)
                command = self._build_command(settings, iteration)
                yield {"frame": frame | {"strength": result.strength, "command": command}}
        except Exception as error:  # A user's model may raise any type.
            yield {"error": describe_exception(error)}

    def _cache_result(self, key: tuple[int, RunSettings, int], result: Idealization) -> None:
        with self._cache_lock:
            self._cached_results[key] = replace(result)  # The copy does not retain cached properties.
            while sum(cached.state.flow[0].size for cached in self._cached_results.values()) > MAX_CACHED_PIXELS:
                self._cached_results.popitem(last=False)

    def _build_command(self, settings: RunSettings, iteration: int) -> str:
        """Return the command line that reproduces an iteration.

        Its output directory is named by a digest of its other arguments, so `--force` replaces only its own results.
        """
        options = {"prior": settings.prior_name, "crop": ",".join(map(str, settings.crop)), "iterations": iteration}
        options |= {name: value for name, value in self._get_options(settings).items() if value and name != "workers"}
        argv = ["patchprior", "idealize", str(self.path.absolute())]
        argv += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        digest = hashlib.sha256(os.fsencode(shlex.join(argv))).hexdigest()[:_COMMAND_DIGEST_LENGTH]
        return shlex.join([*argv, f"--output={self.output_directory / f'idealized-{digest}'}", "--force"])


def _get_plane(image_data: ImageData) -> Image:
    (plane,) = image_data.split_images().values()
    return plane
