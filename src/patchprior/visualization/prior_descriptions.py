"""The full name of each prior, and what to look for in its idealizations."""

from typing import NamedTuple

from patchprior.analysis.comparison import gaussian_blur
from patchprior.priors.adapters.model import Model
from patchprior.priors.base import Prior
from patchprior.priors.registry import PRIORS


class PriorDescription(NamedTuple):
    """The caption of a prior's panel."""

    title: str
    effect: str
    """What to look for, as in docs/gallery.md. Empty if unknown."""


_NLM_EFFECT = "sharper edges, in short runs along the axes and diagonals"
_BM3D_EFFECT = "long straight edges that meet in sharp corners"
_FACET_EFFECT = "short facets, many of them horizontal or vertical"
_BOX_EFFECT = "rounded boxes"
_DESCRIPTIONS = {
    "tv": PriorDescription("Total variation", "rounded shapes, and shorter outlines"),
    "nlm": PriorDescription("Non-local means", _NLM_EFFECT),
    "nlm-adaptive": PriorDescription("Non-local means with an adaptive radius", _NLM_EFFECT),
    "cross-scale": PriorDescription(
        "Cross-scale patch recurrence", "polygons, whose edges and corners look similar at any scale"
    ),
    "bm3d": PriorDescription("Block matching and 3-D filtering", _BM3D_EFFECT),
    "bm3d-fast": PriorDescription("Block matching and 3-D filtering, fast settings", _BM3D_EFFECT),
    "ksvd": PriorDescription("K-SVD sparse dictionary", _FACET_EFFECT),
    "epll": PriorDescription("Expected patch log-likelihood", _BOX_EFFECT),
    "foe": PriorDescription("Fields of Experts", "rectangles and staircases along the axes"),
    "shrinkage-fields": PriorDescription("Cascade of shrinkage fields", _FACET_EFFECT),
    "mlp": PriorDescription("Multilayer perceptron", _BOX_EFFECT),
    "auto": PriorDescription("U-Net guided by BM3D", "BM3D's polygons, with more of the small detail kept"),
}
_BASELINE_DESCRIPTION = PriorDescription(
    "Gaussian blur", "almost no change, since a blur prefers no geometry; any change is due to the method"
)


def describe_prior(prior: Prior) -> PriorDescription:
    """Return the description of the equal built-in prior, or else that of the first one of the same class."""
    if isinstance(prior, Model):
        return _BASELINE_DESCRIPTION if prior.model is gaussian_blur else PriorDescription("Custom model", "")
    names = [name for name in _DESCRIPTIONS if type(PRIORS.get(name)) is type(prior)]
    names.sort(key=lambda name: PRIORS[name] != prior)
    return _DESCRIPTIONS[names[0]] if names else PriorDescription(type(prior).__name__, "")
