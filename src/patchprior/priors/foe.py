"""Fields of Experts, with MAP inference."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer
from patchprior.backends.cpu.filter_bank import FILTER_COUNT, FILTER_SIZE, compute_student_t_gradient
from patchprior.priors.learned import LearnedPrior

SPECTRUM_SHAPE = 32, 32
"""The DFT size at which the filters' power spectra are sampled."""
_DEFAULT_ITERATION_COUNT = 30


def compute_momentum(iteration: int) -> float:
    """Return Nesterov's momentum coefficient for a zero-based `iteration`."""
    return iteration / (iteration + 3)


@dataclass(frozen=True, kw_only=True)
class FieldsOfExperts(LearnedPrior):
    """A Markov random field of 24 learned 5x5 filters with Student-t potentials.

    Minimizes ``|x - noisy|^2 / 2 + sum_i alpha_i sum(log(1 + (filter_i * x)^2 / 2))`` by Nesterov's method.

    Parameters
    ----------
    weights : path-like, optional
        A file from ``patchprior train foe``. By default, the bundled weights.
    iterations : int
        The number of gradient steps.

    References
    ----------
    Roth and Black, "Fields of Experts: a framework for learning image priors", CVPR, 2005.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.FieldsOfExperts()(noisy, 0.1).std() < 0.05)
    True
    """

    iterations: int = _DEFAULT_ITERATION_COUNT

    name: ClassVar = "foe"
    border: ClassVar = 6
    tensor_shapes: ClassVar = {"filters": (FILTER_COUNT, FILTER_SIZE, FILTER_SIZE), "alphas": (FILTER_COUNT,)}
    strength: ClassVar[float] = 60.0

    def __post_init__(self) -> None:
        validate_integer("iterations", self.iterations, 1)
        super().__post_init__()

    @property
    def margin(self) -> int:  # type: ignore[override]
        """The halo in pixels, which grows in proportion to `iterations` above the default."""
        return math.ceil(LearnedPrior.margin * max(self.iterations / _DEFAULT_ITERATION_COUNT, 1))

    @cached_property
    def _step_size(self) -> float:
        """The reciprocal of the gradient's Lipschitz constant, which is the curvature at a constant image."""
        power_spectra = np.abs(np.fft.rfft2(self.tensors["filters"], SPECTRUM_SHAPE)) ** 2
        return 1 / (1 + float(np.einsum("f,fyx->yx", self.tensors["alphas"], power_spectra).max()))

    def denoise_plane(self, noisy: Array) -> Array:
        """Run accelerated gradient descent, initialized at `noisy`."""
        estimate = noisy
        extrapolated = noisy
        for iteration in range(self.iterations):
            prior_gradient = compute_student_t_gradient(extrapolated, self.tensors["filters"], self.tensors["alphas"])
            previous_estimate = estimate
            estimate = extrapolated - self._step_size * (extrapolated - noisy + prior_gradient)
            extrapolated = estimate + compute_momentum(iteration) * (estimate - previous_estimate)
        return estimate
