"""Estimation of means by gradient bin from stratified samples."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array
from patchprior.patches.extraction import PatchCorners

type BinTotals = Mapping[str, Array]
"""Sums over patches. They are additive over images."""

MAX_GRADIENT = 100
"""In 8-bit intensity units. The last bin also contains all patches above this gradient."""


class BinEstimate(NamedTuple):
    """The estimated mean of each gradient bin."""

    mean: Array
    standard_error: Array
    """The sampling error within these images. It is 0 for a bin whose patches were all measured."""


class StratifiedSample:
    """Up to `samples` patches from each gradient bin, or all of them for `None`."""

    def __init__(self, gradients: Array, bin_width: int, samples: int | None, rng: np.random.Generator) -> None:
        bins = np.minimum(gradients.ravel() / bin_width, MAX_GRADIENT // bin_width).astype(np.uint8)
        self._patch_counts = np.bincount(bins, minlength=MAX_GRADIENT // bin_width + 1)
        self._gradient_sums = np.bincount(bins, gradients.ravel(), len(self._patch_counts))
        sampled_indices = np.arange(len(bins))
        if samples is not None:
            bin_members = np.split(np.argsort(bins, stable=True), np.cumsum(self._patch_counts[:-1]))
            sampled_indices = np.sort(
                np.concatenate([rng.choice(indices, min(samples, len(indices)), False) for indices in bin_members])
            )
        self._bins = bins[sampled_indices]
        self._sample_counts = np.bincount(self._bins, minlength=len(self._patch_counts))
        self.corners = PatchCorners(*np.divmod(sampled_indices, gradients.shape[1]))

    def __len__(self) -> int:
        return len(self._bins)

    def compute_totals(self, measurements: Mapping[str, Array]) -> BinTotals:
        """Estimate the totals of `measurements`, which have one row per sampled patch. Bins are the last axis."""
        totals = {"patches": self._patch_counts, "samples": self._sample_counts, "gradient": self._gradient_sums}
        sample_counts = np.maximum(self._sample_counts, 1)
        for name, values in measurements.items():
            mean, second_moment = (self._sum_by_bin(values.astype(float) ** power) / sample_counts for power in (1, 2))
            variance_of_mean = np.maximum(second_moment - mean**2, 0) / np.maximum(sample_counts - 1, 1)
            totals[name] = self._patch_counts * mean
            totals[f"{name} variance"] = (
                self._patch_counts * (self._patch_counts - self._sample_counts) * variance_of_mean
            )
        return totals

    def _sum_by_bin(self, values: Array) -> Array:
        sums = [np.bincount(self._bins, column, len(self._patch_counts)) for column in values.reshape(len(self), -1).T]
        return np.reshape(sums, (*values.shape[1:], -1))


def sum_totals(partial_totals: Iterable[BinTotals]) -> BinTotals:
    """Add `partial_totals` key by key."""
    total: dict[str, Array] = {}
    for totals in partial_totals:
        total |= {name: total.get(name, 0) + values for name, values in totals.items()}
    return total


def estimate_bin_means(totals: BinTotals, name: str) -> BinEstimate:
    """Return the mean of the measurement `name` in each non-empty bin."""
    is_nonempty = totals["patches"] > 0
    total = totals[name][..., is_nonempty]
    variance = totals.get(f"{name} variance", 0 * totals[name])[..., is_nonempty]
    return BinEstimate(total / totals["patches"][is_nonempty], np.sqrt(variance) / totals["patches"][is_nonempty])
