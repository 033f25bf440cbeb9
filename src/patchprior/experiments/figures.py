"""The recurrence paper's figures, by number."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from patchprior._utils.errors import InputError
from patchprior._utils.notebook import render_html
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.paths import PathLike
from patchprior._utils.progress import ProgressCallback, ignore_progress
from patchprior._utils.validation import validate_choice, validate_integer
from patchprior.experiments.base import FULL_SIZES, QUICK_SIZES, ExperimentConfig, ExperimentResult
from patchprior.experiments.compactness import run_compactness_experiment
from patchprior.experiments.corpus import Corpus
from patchprior.experiments.denoising import run_denoising_experiment
from patchprior.experiments.density import run_density_experiment
from patchprior.experiments.expressiveness import run_expressiveness_experiment, run_expressiveness_map_experiment
from patchprior.experiments.prediction import run_prediction_experiment, run_upscaling_experiment
from patchprior.experiments.recurrence import measure_file_recurrence
from patchprior.experiments.runner import JobRunner
from patchprior.experiments.search_regions import run_best_region_experiment, run_region_error_experiment
from patchprior.experiments.sweeps.denoising import run_denoising_sweep
from patchprior.experiments.sweeps.density import run_density_sweep
from patchprior.experiments.sweeps.law_error import tabulate_law_errors
from patchprior.experiments.sweeps.prediction import run_prediction_sweep, run_upscaling_sweep
from patchprior.experiments.sweeps.search_regions import run_best_region_sweep, run_region_error_sweep
from patchprior.experiments.sweeps.summary import Sweep
from patchprior.experiments.sweeps.vicinity import run_vicinity_sweep
from patchprior.recurrence.result import Recurrence


def _run_recurrence_experiment(config: ExperimentConfig) -> Recurrence:
    return measure_file_recurrence(
        config.select_images(config.corpus.all_images), config.runner, config.sizes.samples_per_bin, config.seed
    )


FIGURES: dict[int, tuple[str, Callable[[ExperimentConfig], ExperimentResult | Recurrence]]] = {
    1: ("Recurrence by distance, gradient and scale", _run_recurrence_experiment),
    2: ("The best search region at each pixel", run_best_region_experiment),
    3: ("Local, global and adaptive search", run_region_error_experiment),
    4: ("Expressiveness in one image", run_expressiveness_map_experiment),
    5: ("Expressiveness", run_expressiveness_experiment),
    6: ("Density", run_density_experiment),
    7: ("Predictive power", run_prediction_experiment),
    8: ("Upscaling by internal and external examples", run_upscaling_experiment),
    9: ("Denoising by internal and external examples", run_denoising_experiment),
    10: ("Compact representation", run_compactness_experiment),
}
SWEEPS: dict[int, Callable[[ExperimentConfig], Sweep]] = {
    2: run_best_region_sweep,
    3: run_region_error_sweep,
    5: run_vicinity_sweep,
    6: run_density_sweep,
    7: run_prediction_sweep,
    8: run_upscaling_sweep,
    9: run_denoising_sweep,
}
"""Fig. 1 is absent because its sweep is computed from its result."""


class Reproduction(NamedTuple):
    """The results of `reproduce`, by figure number."""

    figures: dict[int, ExperimentResult | Recurrence]
    corpus: Corpus
    """Its `load_errors` lists the skipped files."""
    sweeps: dict[int, Sweep]
    """The paper's protocol, over the settings that it leaves open."""

    def _repr_html_(self) -> str:
        return render_html(self)


def reproduce(
    data: PathLike,
    figures: Iterable[int] = tuple(FIGURES),
    *,
    quick: bool = False,
    sweeps_only: bool = False,
    seed: int = 0,
    data_range: float | None = None,
    cache_directory: PathLike | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    progress_callback: ProgressCallback = ignore_progress,
    excluded_directory: PathLike | None = None,
) -> Reproduction:
    """Run the experiments of Zontak and Irani 2011 on a directory of images.

    Parameters
    ----------
    data : path-like
        A directory of at least two images. Those under a ``train`` subdirectory form the external databases.
    figures : iterable of int
        Figure numbers, from 1 to 10.
    quick : bool
        Use few images and small databases. Each table's caption states its sample size.
    sweeps_only : bool
        Skip the experiments with fixed settings, except Fig. 1, which its sweep requires.
    seed : int
        Seed of the samples and the noise.
    data_range : float, optional
        The distance from black to white. Required for data that is neither uint8 nor floats near 0-1.
    cache_directory : path-like, optional
        Stores each job's result, so that an interrupted run resumes.
    scheduler : str, optional
        The address of a Dask cluster whose workers can read `data` at the same path.
    workers : int, optional
        Maximum number of local threads. The default is the CPU count.
    progress_callback : callable
        Called as ``progress_callback(description, completed, total)``. It may raise to cancel.
    excluded_directory : path-like, optional
        A subdirectory of `data` to skip, such as an output directory.

    Returns
    -------
    Reproduction
        Its ``figures`` maps each figure number to a result at fixed settings. Its ``sweeps`` has the paper's protocol
        over the settings that the paper leaves open, for all figures but 4 and 10.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011.

    Examples
    --------
    >>> for index, image in enumerate(np.random.default_rng(0).integers(0, 256, (2, 32, 32), np.uint8)):
    ...     patchprior.write_image(f"{index}.png", image)
    >>> list(patchprior.reproduce(".", [1], quick=True).figures)
    [1]
    """
    figure_numbers = sorted(set(figures))
    for figure_number in figure_numbers:
        validate_choice("figure", figure_number, tuple(FIGURES))
    if sweeps_only and not {1, *SWEEPS}.intersection(figure_numbers):
        raise InputError(
            f"sweeps_only (--sweeps-only) requires one of the figures {[1, *SWEEPS]}; got {figure_numbers}"
        )
    validate_integer("seed", seed, 0)
    with limit_workers(workers):
        runner = JobRunner(
            cache_directory=None if cache_directory is None else Path(cache_directory),
            scheduler=scheduler,
            progress_callback=progress_callback,
        )
        config = ExperimentConfig(
            Corpus.from_directory(data, data_range, excluded_directory),
            runner,
            QUICK_SIZES if quick else FULL_SIZES,
            seed,
        )
        sweeps = {number: SWEEPS[number](config) for number in figure_numbers if number in SWEEPS}
        results = {number: FIGURES[number][1](config) for number in figure_numbers if number == 1 or not sweeps_only}
    if isinstance(recurrence := results.get(1), Recurrence):
        sweeps = {1: tabulate_law_errors(recurrence)} | sweeps
    return Reproduction(results, config.corpus, sweeps)
