"""The configuration and result types of experiments, and their shared steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array
from patchprior.experiments.corpus import Corpus, ImageRecord
from patchprior.experiments.runner import JobRunner
from patchprior.io.tables import Table
from patchprior.patches.extraction import PatchCorners, make_grid_corners
from patchprior.patches.gradient import compute_patch_gradients
from patchprior.recurrence.intensity import PATCH_SIZE, create_image_rng
from patchprior.recurrence.sampling import BinTotals, StratifiedSample, estimate_bin_means, sum_totals

# In 8-bit intensity units. Metrics are reported separately for smooth and detailed patches.
GRADIENT_BIN_WIDTH = 5
MAX_SMOOTH_GRADIENT = 20
MIN_DETAILED_GRADIENT = 40
MIN_EXTREME_GRADIENT = 65
GRADIENT_GROUPS = {
    "smooth": slice(MAX_SMOOTH_GRADIENT // GRADIENT_BIN_WIDTH),
    "detailed": slice(MIN_DETAILED_GRADIENT // GRADIENT_BIN_WIDTH, None),
    "extreme": slice(MIN_EXTREME_GRADIENT // GRADIENT_BIN_WIDTH, None),
    "all": slice(None),
}
"""The gradient bins of each group of patches."""
PATCH_CENTER_SLICES = (slice(PATCH_SIZE // 2, -(PATCH_SIZE // 2)),) * 2
"""Selects the central pixel of each patch from an image."""
INTENSITY_LABEL = "gray level"
"""The label of a `MapGroup` of images, which are plotted in grayscale."""


class ExperimentSizes(NamedTuple):
    """The sample sizes of a run."""

    max_images: int | None
    """`None` uses all images."""
    database_sizes: tuple[int, ...]
    """The image count of each external database."""
    samples_per_bin: int
    """Patches from each image in each gradient bin."""
    crop_size: int
    """Experiments on whole images use a center crop of this size, in pixels."""
    density_samples_per_bin: int = 2
    """Replaces `samples_per_bin` in the sweep of Fig. 6."""
    prediction_samples_per_bin: int = 4
    """Replaces `samples_per_bin` in the sweep of Fig. 7."""
    denoised_pixel_count: int = 8
    """Pixels from each image in the sweep of Fig. 9, each of which is compared with every external patch."""


FULL_SIZES = ExperimentSizes(max_images=None, database_sizes=(5, 40, 200), samples_per_bin=16, crop_size=512)
QUICK_SIZES = ExperimentSizes(max_images=6, database_sizes=(2, 5, 15), samples_per_bin=8, crop_size=128)


@dataclass(frozen=True)
class ExperimentConfig:
    """The inputs of an experiment."""

    corpus: Corpus
    runner: JobRunner = field(default_factory=JobRunner)
    sizes: ExperimentSizes = FULL_SIZES
    seed: int = 0

    def select_images(self, images: Sequence[ImageRecord]) -> list[ImageRecord]:
        """Return up to `sizes.max_images` evenly spaced `images`."""
        count = min(self.sizes.max_images or len(images), len(images))
        return [images[index * len(images) // count] for index in range(count)]

    @property
    def test_images(self) -> list[ImageRecord]:
        """The selected images whose patches are the queries."""
        return self.select_images(self.corpus.test_images)

    @property
    def database_sizes(self) -> tuple[int, ...]:
        """The distinct database sizes, limited to the number of external images."""
        return tuple(sorted({min(size, len(self.corpus.external_images)) for size in self.sizes.database_sizes}))

    @property
    def external_images(self) -> tuple[ImageRecord, ...]:
        """The images of the largest database."""
        return tuple(self.corpus.external_images[: self.database_sizes[-1]])


class MapGroup(NamedTuple):
    """Planes that are plotted with a shared color scale."""

    label: str
    planes: Mapping[str, Array]
    classes: Sequence[str] = ()
    """The names of the values 0, 1, ..., for a categorical map."""
    stride: int = 1
    """Pixels between values."""


@dataclass(frozen=True, eq=False)
class ExperimentResult(Table):
    """A table by gradient. Each series has a column `"quantity: source"`, and one for its standard error."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    maps: Sequence[MapGroup] = ()
    secondary_table: Table | None = None


def sample_patches(luma: Array, samples: int | None, seed: int) -> StratifiedSample:
    """Sample up to `samples` patches from each gradient bin, or all for `None`."""
    return StratifiedSample(
        compute_patch_gradients(luma, PATCH_SIZE), GRADIENT_BIN_WIDTH, samples, create_image_rng(luma, seed)
    )


def sample_grid(luma: Array, stride: int) -> tuple[PatchCorners, StratifiedSample]:
    """Return the corners of a regular grid of patches, and the sample that bins all of them by gradient."""
    corners = make_grid_corners(luma.shape, PATCH_SIZE, stride)
    gradients = compute_patch_gradients(luma, PATCH_SIZE)[corners]
    return corners, StratifiedSample(gradients[None], GRADIENT_BIN_WIDTH, None, create_image_rng(luma, 0))


def add_gaussian_noise(luma: Array, sigma: float, seed: int) -> Array:
    """Return `luma` plus white Gaussian noise, seeded by `seed` and the pixels."""
    return np.asarray(luma + sigma * create_image_rng(luma, seed).standard_normal(luma.shape, np.float32))


def summarize_by_gradient(
    title: str, job_totals: Iterable[BinTotals], image_count: int, series: Sequence[str]
) -> ExperimentResult:
    """Sum `job_totals`. The metrics are each series' mean over smooth, detailed and all patches."""
    totals = sum_totals(job_totals)
    is_nonempty = totals["patches"] > 0
    columns = {"gradient": estimate_bin_means(totals, "gradient").mean} | {
        name: totals[name][is_nonempty] for name in ("patches", "samples")
    }
    metrics = {}
    for name in series:
        columns[name], columns[f"{name} standard error"] = estimate_bin_means(totals, name)
        for group in ("smooth", "detailed", "all"):
            bins = GRADIENT_GROUPS[group]
            if patch_count := totals["patches"][bins].sum():
                metrics[f"{name} ({group})"] = float(totals[name][bins].sum() / patch_count)
    sample_description = (
        f"{totals['samples'].sum():,} of {totals['patches'].sum():,} patches, from {image_count} images"
    )
    return ExperimentResult(f"{title} {sample_description}.", columns, metrics)
