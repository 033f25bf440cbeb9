"""Detection of the parameter through which a model receives sigma."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

_SIGMA_NAMES = "sigma", "noise_level", "noise_sigma", "noise_std", "sigma_psd", "sigma_color", "std", "ths"
"""In order of precedence. From scikit-image, the bm3d package and deepinv, whose TV denoiser names it `ths`."""
_SIGMA_NAME_FRAGMENTS = "sigma", "noise", "std", "ths"


class SigmaParameter(NamedTuple):
    """Whether a model takes sigma, and how."""

    is_present: bool
    keyword: str | None = None
    """None passes sigma as the second positional argument."""

    def call_model(self, model: Callable[..., Any], image: Any, sigma: Any) -> Any:
        """Call `model`, without sigma if `sigma` is None."""
        if sigma is None:
            return model(image)
        return model(image, sigma) if self.keyword is None else model(image, **{self.keyword: sigma})


def find_sigma_parameter(function: Callable[..., Any], accept_default: bool) -> SigmaParameter:
    """Select a required second parameter, else one with a known name, else an optional second parameter.

    The last needs a sigma-like name, or `accept_default` and a default that is a float or None.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return SigmaParameter(True)
    positional = [parameter for parameter in parameters if parameter.kind < parameter.KEYWORD_ONLY]
    is_variadic = any(parameter.kind == parameter.VAR_POSITIONAL for parameter in positional[:2])
    second = positional[1] if len(positional) > 1 and not is_variadic else None
    if second is not None and second.default is second.empty:
        return SigmaParameter(True)
    bound_names = function.keywords if isinstance(function, functools.partial) else {}
    keywords = {
        parameter.name
        for parameter in parameters[1:]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    for name in _SIGMA_NAMES:
        if name in keywords and name not in bound_names:
            return SigmaParameter(True, name)
    if second is None:
        return SigmaParameter(is_variadic)
    has_sigma_name = any(fragment in second.name.lower() for fragment in _SIGMA_NAME_FRAGMENTS)
    return SigmaParameter(has_sigma_name or (accept_default and isinstance(second.default, float | None)))
