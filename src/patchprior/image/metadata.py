"""The format-independent metadata of an `ImageData`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

type ChannelMode = Literal["auto", "colour", "independent"]
type BayerPattern = Literal["RGGB", "BGGR", "GRBG", "GBRG"]

CHANNEL_MODES = "auto", "colour", "independent"
BAYER_PATTERNS = "RGGB", "BGGR", "GRBG", "GBRG"


def shift_bayer_pattern(pattern: BayerPattern, left: int, top: int) -> BayerPattern:
    """Return the pattern that starts at column `left` and row `top`."""
    return cast(BayerPattern, "".join(pattern[site ^ (2 * (top % 2) + left % 2)] for site in range(4)))


class Spacing(NamedTuple):
    """The distance between adjacent samples along one axis.

    Parameters
    ----------
    step : float
        The distance, in `unit`.
    unit : str, optional
        As the file spells it, such as ``"um"``, ``"inch"`` or ``"s"``. Empty if unknown.

    Examples
    --------
    >>> patchprior.Spacing(0.108, "um").step
    0.108
    """

    step: float
    unit: str = ""


@dataclass(frozen=True)
class Channel:
    """The meaning of one index along the ``C`` axis.

    Parameters
    ----------
    name : str, optional
        Such as ``"DAPI"``.
    is_auxiliary : bool, optional
        Whether it holds labels, depth or a mask, which `denoise` copies unchanged.

    Examples
    --------
    >>> patchprior.Channel("depth", is_auxiliary=True).name
    'depth'
    """

    name: str = ""
    is_auxiliary: bool = False


class HistoryEntry(NamedTuple):
    """One operation that was applied to the pixels. `str` gives the line that a writer records."""

    operation: str
    parameters: Mapping[str, Any]

    def __str__(self) -> str:
        arguments = (f"{name}={value}" for name, value in self.parameters.items())
        return "; ".join([f"patchprior {self.operation}", *arguments])


class PixelTransform(NamedTuple):
    """The map from a source file's pixel grid to the current one: crop at `left` and `top`, then scale by `zoom`."""

    zoom: float = 1.0
    left: float = 0
    top: float = 0
    aspect_ratio: float = 1.0
    """The zoom of Y divided by `zoom`, which is that of X. They differ because an output's size is rounded."""
    is_cropped: bool = False
    """Distinguishes a crop at the origin from the identity."""

    def get_axis_transform(self, axis: str) -> tuple[float, float]:
        """Return the zoom and the crop offset, in source pixels, of the axis with this name."""
        transforms = {"X": (self.zoom, self.left), "Y": (self.zoom * self.aspect_ratio, self.top)}
        return transforms.get(axis, (1.0, 0))

    def map_coordinate(self, axis: str, coordinate: float, first_center: float = 0.0) -> float:
        """Map a source coordinate to the current grid. The first pixel's center has the coordinate `first_center`."""
        zoom, offset = self.get_axis_transform(axis)
        return (coordinate - first_center + 0.5 - offset) * zoom + first_center - 0.5


IDENTITY_TRANSFORM = PixelTransform()
