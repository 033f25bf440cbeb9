"""Fig. 1: good neighbors by distance, gradient and scale, measured on image files."""

from collections.abc import Sequence
from functools import partial

from patchprior.experiments.corpus import ImageRecord
from patchprior.experiments.runner import JobRunner
from patchprior.recurrence.measurement import compute_recurrence_totals
from patchprior.recurrence.result import Recurrence
from patchprior.recurrence.sampling import BinTotals, sum_totals


def measure_file_recurrence(images: Sequence[ImageRecord], runner: JobRunner, samples: int, seed: int) -> Recurrence:
    """Return the result of `measure_recurrence` for the uncropped `images`, with one job for each."""
    return Recurrence(
        sum_totals(
            runner.run_jobs("Recurrence", [partial(_compute_totals, record, samples, seed) for record in images])
        )
    )


def _compute_totals(record: ImageRecord, samples: int, seed: int) -> BinTotals:
    return compute_recurrence_totals(record.load_luma(None), samples, seed)
