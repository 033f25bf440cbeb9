"""Validation of scalar parameters."""

import math
from numbers import Integral, Real

from patchprior._utils.errors import InputError


def _format_value(value: object) -> str:
    """Quote strings, so that "3" is distinguishable from 3."""
    return repr(value) if isinstance(value, str) else str(value)


def validate_number(name: str, value: object, *, positive: bool = False) -> None:
    """Raise `InputError` unless `value` is finite and non-negative, and nonzero if `positive`."""
    if not isinstance(value, Real) or not math.isfinite(value) or value < 0 or (positive and value == 0):
        constraint = "above 0" if positive else "of 0 or more"
        raise InputError(f"{name} must be a finite number {constraint}; got {_format_value(value)}")


def validate_integer(name: str, value: object, minimum: int, maximum: float = math.inf) -> None:
    """Raise `InputError` unless `value` is an integer from `minimum` to `maximum`, inclusive."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        constraint = f"from {minimum} to {maximum}" if math.isfinite(maximum) else f"of {minimum} or more"
        raise InputError(f"{name} must be an integer {constraint}; got {_format_value(value)}")


def validate_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise `InputError` unless `value` is one of `choices`."""
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(map(str, choices))}")


def validate_ratio(name: str, ratio: float) -> None:
    """Raise `InputError` unless `0 < ratio < 1`."""
    if not 0 < ratio < 1:
        raise InputError(f"{name} must be between 0 and 1; got {ratio}")
