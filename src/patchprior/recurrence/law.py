"""The recurrence law: the search radius that yields a given number of good neighbors.

Distances are in pixels. A gradient is a patch's mean gradient magnitude, in 8-bit intensity units.
"""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_number
from patchprior.io.documents import read_document, write_document

type FloatOrArray = Any  # A float for scalars, and otherwise an array.

FORMAT = "recurrence law"
FORMAT_VERSION = 1
_MAX_EXPONENT = 300
"""Keeps the squares of the coefficients finite in float64."""


def _parse_coefficients(name: str, value: object) -> tuple[float, float, float]:
    """Return `value` as three floats, with the signs that make the law invertible, or raise `InputError`."""
    match value.tolist() if isinstance(value, np.ndarray) else value:
        case [Real() as quadratic, Real() as linear, Real() as constant]:
            a, b, c = map(float, (quadratic, linear, constant))
            if 0 <= a < math.inf and 0 <= b < math.inf and -math.inf < c <= 0:
                return a, b, c
    raise InputError(f"{name} must be 3 finite numbers with the signs (+, +, -); got {value!r}")


@dataclass(frozen=True)
class RecurrenceLaw:
    """The model ``radius = offset(n) + growth(n) * exp(gradient / gradient_scale)`` for ``n`` good neighbors.

    The defaults are the published coefficients.

    Parameters
    ----------
    offset, growth : tuple of float
        The coefficients of ``n``, ``sqrt(n)`` and 1, in pixels. Their signs are (+, +, -).
    gradient_scale : float
        In 8-bit intensity units.
    mean_error : float, optional
        For a fitted law, its mean relative error against the measured neighbor counts.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011.

    Examples
    --------
    >>> patchprior.RecurrenceLaw(gradient_scale=12.0).save("law.json")
    >>> patchprior.RecurrenceLaw.load("law.json").gradient_scale
    12.0
    """

    offset: tuple[float, float, float] = (5e-3, 0.09, -0.044)
    growth: tuple[float, float, float] = (7.3e-4, 0.3235, -0.35)
    gradient_scale: float = 10.0
    mean_error: float | None = None

    def __post_init__(self) -> None:
        validate_number("gradient_scale", self.gradient_scale, positive=True)
        for name in ("offset", "growth"):
            object.__setattr__(self, name, _parse_coefficients(name, getattr(self, name)))
        if self.mean_error is not None:
            validate_number("mean_error", self.mean_error)

    def save(self, path: PathLike) -> None:
        """Write the law to the JSON file `path`."""
        write_document(path, FORMAT, FORMAT_VERSION, asdict(self))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a law from a JSON file written by `save` or by ``patchprior stats``."""
        with read_document(path, FORMAT, FORMAT_VERSION, "stats") as document:
            return cls(document["offset"], document["growth"], document["gradient_scale"], document["mean_error"])

    def compute_coefficients(self, gradient: ArrayLike) -> list[Array]:
        """Return `a`, `b` and `c` such that `radius = a n + b sqrt(n) + c`."""
        growth_factor = np.exp(
            np.minimum(as_nonnegative_array("gradient", gradient) / self.gradient_scale, _MAX_EXPONENT)
        )
        return [offset + growth * growth_factor for offset, growth in zip(self.offset, self.growth, strict=True)]


PUBLISHED_LAW = RecurrenceLaw()


def search_radius(neighbors: ArrayLike, gradient: ArrayLike, *, law: RecurrenceLaw = PUBLISHED_LAW) -> FloatOrArray:
    """Return the radius within which a patch has `neighbors` good matches.

    For ``n`` matches it is ``a * n + b * sqrt(n) + c``, where
    ``(a, b, c) = law.offset + law.growth * exp(gradient / law.gradient_scale)``.

    Parameters
    ----------
    neighbors : array_like
        Number of good matches.
    gradient : array_like
        Mean gradient magnitude of the patch, in 8-bit intensity units.
    law : RecurrenceLaw
        The default is the published law.

    Returns
    -------
    float or ndarray
        The non-negative radius, in pixels.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011.

    Examples
    --------
    >>> round(patchprior.search_radius(64, 40), 1)
    125.7
    """
    count = as_nonnegative_array("neighbors", neighbors)
    a, b, c = law.compute_coefficients(gradient)
    return unwrap_scalar(np.maximum(a * count + b * np.sqrt(count) + c, 0))


def expected_neighbors(distance: ArrayLike, gradient: ArrayLike, *, law: RecurrenceLaw = PUBLISHED_LAW) -> FloatOrArray:
    """Return the number of good matches within `distance`. This is the exact inverse of `search_radius`.

    With that function's coefficients, it is ``((sqrt(b**2 - 4 * a * (c - distance)) - b) / (2 * a))**2``.

    Parameters
    ----------
    distance : array_like
        Search radius, in pixels.
    gradient : array_like
        Mean gradient magnitude of the patch, in 8-bit intensity units.
    law : RecurrenceLaw
        The default is the published law.

    Returns
    -------
    float or ndarray
        The expected number of good matches.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011.

    Examples
    --------
    >>> round(patchprior.expected_neighbors(125.7, 40))
    64
    """
    a, b, c = law.compute_coefficients(gradient)
    c = c - as_nonnegative_array("distance", distance)
    return unwrap_scalar((2 * c / (b + np.sqrt(b * b - 4 * a * c))) ** 2)  # This form avoids cancellation.


def expected_density(distance: ArrayLike, gradient: ArrayLike, *, law: RecurrenceLaw = PUBLISHED_LAW) -> FloatOrArray:
    """Return the number of good matches per pixel of the disk of radius `distance`.

    Parameters
    ----------
    distance : array_like
        Search radius, in pixels.
    gradient : array_like
        Mean gradient magnitude of the patch, in 8-bit intensity units.
    law : RecurrenceLaw
        The default is the published law.

    Returns
    -------
    float or ndarray
        ``expected_neighbors(distance, gradient) / (pi * distance**2)``.

    References
    ----------
    M. Zontak and M. Irani, "Internal Statistics of a Single Natural Image", CVPR 2011.

    Examples
    --------
    >>> round(patchprior.expected_density(125.7, 40), 4)
    0.0013
    """
    if not np.all(distance := as_nonnegative_array("distance", distance)):
        raise InputError("distance must be above 0: the density at distance=0 is undefined")
    return unwrap_scalar(expected_neighbors(distance, gradient, law=law) / (np.pi * distance**2))


def as_nonnegative_array(name: str, values: ArrayLike) -> Array:
    """Return `values` as float64, or raise `InputError` unless they are finite and non-negative."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.all(np.isfinite(array) & (array >= 0)):
        raise InputError(f"{name} must be finite numbers of 0 or more")
    return array.astype(float)


def unwrap_scalar(values: ArrayLike) -> FloatOrArray:
    """Return a 0-D array as a Python scalar, and any other array unchanged."""
    return np.asarray(values).item() if np.ndim(values) == 0 else values
