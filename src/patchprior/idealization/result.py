"""The result of an idealization, and the loop that produces results."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from patchprior._utils.notebook import render_html
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.paths import PathLike
from patchprior._utils.progress import ProgressCallback, ignore_progress, report_progress
from patchprior._utils.typing import Image
from patchprior._utils.validation import validate_integer
from patchprior.flow.warping import warp
from patchprior.idealization.metrics import Validation, validate_flow
from patchprior.idealization.problem import IdealizationProblem
from patchprior.idealization.resampling import resize_flow
from patchprior.idealization.solver import IdealizationSolver
from patchprior.idealization.state import DeviceState, IterationMetrics, SolverState
from patchprior.idealization.storage import write_idealization
from patchprior.image.tensors import TensorLayout
from patchprior.priors.base import Prior

MAX_INTERMEDIATE_RESULTS = 11
MAX_INTERMEDIATE_PIXELS = 1 << 25
"""Bounds the memory of the intermediate flows."""
INTERMEDIATE_SPACING_EXPONENT = 1.5
"""Makes the intermediate results denser among the first iterations, which move the most."""


@dataclass(frozen=True, eq=False, repr=False)
class Idealization:
    """The result of `idealize`. `image` and `flow` are computed on first access.

    Attributes
    ----------
    intermediate_results : tuple of Idealization
        Up to 11 earlier iterations. They are not saved.

    Examples
    --------
    >>> result = patchprior.idealize(patchprior.probe("curves", 32), "tv", iterations=2)
    >>> np.array_equal(result.image, patchprior.warp(result.original, result.flow))
    True
    >>> len(result.resume(3).history)
    5
    """

    problem: IdealizationProblem
    stored_state: SolverState | DeviceState
    intermediate_results: tuple[Idealization, ...] = ()
    tensor_layout: TensorLayout | None = None

    @cached_property
    def state(self) -> SolverState:
        """The solver's variables on the host."""
        return self.stored_state.download()

    @property
    def original(self) -> Image:
        """The input image."""
        return self.problem.original

    @property
    def prior(self) -> Prior:
        """The prior."""
        return self.problem.prior

    @property
    def scale(self) -> float:
        """The working resolution over that of `original`."""
        return self.problem.settings.scale

    @property
    def strength(self) -> float:
        """The prior's sigma, in 8-bit intensity units over the range of `original`."""
        assert self.stored_state.strength is not None
        return self.stored_state.strength

    @property
    def history(self) -> tuple[IterationMetrics, ...]:
        """The `objective` and mean `displacement` of each iteration."""
        return self.state.history

    @cached_property
    def flow(self) -> NDArray[np.float32]:
        """``(H, W, 2)``: ``(dx, dy)`` in pixels of `original`."""
        with limit_workers(self.problem.workers):
            return np.stack(list(resize_flow(self.state.flow, self.original.shape[:2])), axis=-1)

    @cached_property
    def image(self) -> Image:
        """``warp(original, flow)``, as a tensor if the input was one."""
        warped = warp(self.original, self.flow, workers=self.problem.workers)
        return warped if self.tensor_layout is None else self.tensor_layout.join_images([warped])

    def compute_warped_image(self, image: Image | None = None) -> Image:
        """Warp `image`, which is `original` at any resolution, without caching the result."""
        image = self.original if image is None else image
        with limit_workers(self.problem.workers):
            return warp(image, resize_flow(self.state.flow, image.shape[:2]).transpose(1, 2, 0))

    def validate(self, seed: int = 0) -> Validation:
        """Measure the result at the working resolution. This calls the prior twice.

        Parameters
        ----------
        seed : int
            The seed of the noise, whose sigma is 25/255 of the image's range.

        Returns
        -------
        Validation
            It unpacks as ``gain, contrast, folded``, and also has ``sharpness``.
        """
        validate_integer("seed", seed, 0)
        with limit_workers(self.problem.workers):
            return validate_flow(self.problem.working_image, self.state.flow, seed)

    def resume(self, iterations: int, *, progress_callback: ProgressCallback = ignore_progress) -> Idealization:
        """Continue with the same settings, mask and step schedule.

        Parameters
        ----------
        iterations : int
            The number of additional iterations.
        progress_callback : callable, optional
            As in `idealize`.

        Returns
        -------
        Idealization
            A new result, whose `history` extends this one's.
        """
        validate_integer("iterations", iterations, 1)
        result = collect_results(generate_results(self.problem, self.state), iterations, progress_callback)
        return replace(result, tensor_layout=self.tensor_layout)

    def save(self, path: PathLike) -> None:
        """Write the original, the settings and the solver's state to an ``.npz`` archive for `load_idealization`."""
        write_idealization(path, self.problem, self.state)

    def __repr__(self) -> str:
        return f"Idealization(prior={self.prior!r}, strength={self.strength!r}, scale={self.scale!r})"

    def _repr_html_(self) -> str:
        return render_html(self)


def generate_results(problem: IdealizationProblem, state: SolverState) -> Iterator[Idealization]:
    """Return an infinite iterator over the results of the iterations that follow `state`."""
    solver = IdealizationSolver(problem, state)
    return (Idealization(problem, solver.run_iteration()) for _ in itertools.count())


def collect_results(results: Iterable[Idealization], count: int, progress_callback: ProgressCallback) -> Idealization:
    """Return the last of `count` results, with some of the earlier ones as its `intermediate_results`."""
    intermediates: list[Idealization] = []
    limited_results = report_progress(itertools.islice(results, count), count, "Idealizing", progress_callback)
    for iteration, result in enumerate(limited_results, start=1):
        pixel_count = math.prod(result.problem.working_image.planes.shape[1:])
        frame_count = max(min(MAX_INTERMEDIATE_RESULTS, MAX_INTERMEDIATE_PIXELS // pixel_count), 1)
        if count > iteration >= count * ((len(intermediates) + 1) / (frame_count + 1)) ** INTERMEDIATE_SPACING_EXPONENT:
            intermediates.append(result)
    # Downloading releases the device's memory.
    *intermediates, result = (replace(item, stored_state=item.state) for item in [*intermediates, result])
    return replace(result, intermediate_results=tuple(intermediates))
