"""The names of the built-in priors. This module imports no numerical library, so command help can list them."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class CatalogEntry(NamedTuple):
    """The definition of a named prior, which `registry` instantiates."""

    class_path: str
    """`module:Class`, relative to `patchprior.priors`."""
    settings: Mapping[str, Any] = {}
    """Keyword arguments of the class."""
    is_learned: bool = False
    """Whether the class is a `LearnedPrior`, whose weights `patchprior train` writes."""


PRIOR_CATALOG = {
    "tv": CatalogEntry("tv:TotalVariation"),
    "nlm": CatalogEntry("nlm:NonLocalMeans"),
    "nlm-adaptive": CatalogEntry("nlm:NonLocalMeans", {"radius": "adaptive"}),
    "cross-scale": CatalogEntry("cross_scale:CrossScale"),
    "bm3d": CatalogEntry("bm3d:BM3D"),
    "bm3d-fast": CatalogEntry("bm3d:BM3D", {"step": (4, 6), "window": 21, "group_sizes": 16}),
    "ksvd": CatalogEntry("ksvd:KSVD", is_learned=True),
    "epll": CatalogEntry("epll:EPLL", is_learned=True),
    "foe": CatalogEntry("foe:FieldsOfExperts", is_learned=True),
    "shrinkage-fields": CatalogEntry("shrinkage_fields:ShrinkageFields", is_learned=True),
    "mlp": CatalogEntry("mlp:MLP", is_learned=True),
    "auto": CatalogEntry("auto:Auto"),
}
VOLUME_PRIOR_CATALOG = {"bm4d": CatalogEntry("bm4d:BM4D")}
"""On a single image these equal another prior, so comparisons of all priors omit them."""
LEARNED_PRIOR_NAMES = tuple(name for name, entry in PRIOR_CATALOG.items() if entry.is_learned)
