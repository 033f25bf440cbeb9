"""A description of noise: its variance at each brightness, and its correlation between pixels."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.errors import InputError
from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_number
from patchprior.io.documents import read_document, validate_fields, write_document

type LagTable = tuple[tuple[float, ...], ...]
"""`[dy][dx]`, from lag 0. Negative lags mirror the positive ones, and those left out are 0."""

WHITE_CORRELATION: LagTable = ((1.0,),)
FORMAT_NAME = "noise model"
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class ChannelNoise:
    """The noise of one channel, whose variance at brightness ``x`` is ``gain * (x - offset) + read_noise ** 2``.

    Parameters
    ----------
    gain : float
        In the image's units. It is negative where a tone curve has made shadows noisier than highlights.
    offset : float
        The brightness at which the standard deviation is `read_noise`.
    read_noise : float
        In the image's units.
    correlation : sequence of sequences of float
        Indexed ``[dy][dx]`` from lag 0, where it is 1. Negative lags mirror positive ones, and omitted lags are 0.

    Examples
    --------
    >>> float(patchprior.ChannelNoise(gain=2, offset=10, read_noise=3).sigma(18))
    5.0
    """

    gain: float = 0.0
    offset: float = 0.0
    read_noise: float = 0.0
    correlation: LagTable = WHITE_CORRELATION

    def __post_init__(self) -> None:
        if not all(isinstance(value, Real) and math.isfinite(value) for value in (self.gain, self.offset)):
            raise InputError(f"gain and offset must be finite numbers; got {self.gain!r} and {self.offset!r}")
        validate_number("read_noise", self.read_noise)
        for name in ("gain", "offset", "read_noise"):
            object.__setattr__(self, name, float(getattr(self, name)))  # JSON cannot store a NumPy scalar.
        object.__setattr__(self, "correlation", to_lag_table(self.correlation))
        if not math.isclose(self.correlation[0][0], 1):
            raise InputError(
                f"correlation[0][0] is lag 0, and must be 1; got {self.correlation[0][0]}. Give non-negative lags only"
            )

    def sigma(self, brightness: ArrayLike) -> Array:
        """Return the noise's standard deviation at these values of the clean image."""
        variance = self.gain * (np.asarray(brightness, float) - self.offset) + self.read_noise**2
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    def rescale(self, scale: float, shift: float = 0.0) -> Self:
        """Return the noise of ``scale * image + shift``."""
        offset = self.offset * scale + shift if self.gain else 0.0
        return replace(self, gain=self.gain * scale, offset=offset, read_noise=self.read_noise * abs(scale))

    def __str__(self) -> str:
        label = f"gain {self.gain:.4g}, offset {self.offset:.6g}, read noise" if self.gain else "sigma"
        if self.correlation == WHITE_CORRELATION:
            return f"{label} {self.read_noise:.4g}, white"
        correlation_x, correlation_y = np.pad(self.correlation, (0, 1))[[0, 1], [1, 0]]
        return f"{label} {self.read_noise:.4g}, correlation {correlation_x:.2f} in x and {correlation_y:.2f} in y"


@dataclass(frozen=True)
class NoiseModel:
    """The noise of an image, as `fit_noise` returns it and `denoise` accepts it.

    Parameters
    ----------
    channels : sequence of ChannelNoise
        One for each channel or plane of a mosaic, or one for all.
    opponent : sequence of three tables, optional
        For RGB noise that is correlated between channels, as after demosaicing: the covariances of luma and of the
        two chroma planes, for unit variance in each RGB channel. They replace the channels' own correlations.

    Examples
    --------
    >>> patchprior.NoiseModel([patchprior.ChannelNoise(read_noise=5)]).save("noise.json")
    >>> print(patchprior.NoiseModel.load("noise.json"))
    sigma 5, white
    """

    channels: Sequence[ChannelNoise]
    opponent: Sequence[LagTable] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        if not self.channels or not all(isinstance(channel, ChannelNoise) for channel in self.channels):
            raise InputError(f"channels must be a non-empty list of ChannelNoise; got {list(self.channels)!r}")
        if self.opponent is not None:
            covariances = tuple(self.opponent) if np.iterable(self.opponent) else ()
            if len(covariances) != 3:
                raise InputError("opponent takes three covariances: luma, red against blue, and green against magenta")
            tables = tuple(to_lag_table(covariance, "each entry of opponent") for covariance in covariances)
            object.__setattr__(self, "opponent", tables)

    @classmethod
    def from_sigma(cls, sigma: float) -> Self:
        """Return white Gaussian noise with this standard deviation in every channel."""
        return cls([ChannelNoise(read_noise=sigma)])

    @classmethod
    def concatenate(cls, models: Sequence[Self]) -> Self:
        """Return the model of an image whose groups of channels have the noise `models`."""
        return models[0] if len(models) == 1 else cls([channel for model in models for channel in model.channels])

    @property
    def is_white(self) -> bool:
        """Whether the noise is uncorrelated between pixels and between channels."""
        return self.opponent is None and all(channel.correlation == WHITE_CORRELATION for channel in self.channels)

    @property
    def white_sigma(self) -> float | None:
        """The standard deviation, if the noise is white, Gaussian and equal in every channel; otherwise `None`."""
        sigma = self.channels[0].read_noise
        is_uniform = all((channel.gain, channel.read_noise) == (0, sigma) for channel in self.channels)
        return sigma if is_uniform and self.is_white else None

    def broadcast_channels(self, count: int) -> Sequence[ChannelNoise]:
        """Return one entry for each of `count` channels."""
        if len(self.channels) not in (1, count):
            raise InputError(f"the noise model has {len(self.channels)} channels and the image {count}; fit it again")
        return [*self.channels] * (count // len(self.channels))

    def expand_channels(self, count: int) -> Self:
        """Return the model with one entry for each of `count` channels."""
        return replace(self, channels=self.broadcast_channels(count))

    def rescale(self, scale: float, shift: float = 0.0) -> Self:
        """Return the noise of ``scale * image + shift``."""
        return replace(self, channels=[channel.rescale(scale, shift) for channel in self.channels])

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-compatible values."""
        return asdict(self)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON."""
        write_document(path, FORMAT_NAME, FORMAT_VERSION, self.as_dict())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model that `save` wrote."""
        with read_document(path, FORMAT_NAME, FORMAT_VERSION, "denoise --save-noise") as document:
            if not isinstance(document["channels"], list):
                raise TypeError(f"channels must be a list of objects; got {document['channels']!r}")
            for index, channel in enumerate(document["channels"]):
                validate_fields(f"channels[{index}]", channel, [field.name for field in fields(ChannelNoise)])
            return cls([ChannelNoise(**channel) for channel in document["channels"]], document.get("opponent"))

    def __str__(self) -> str:
        if len(set(self.channels)) == 1:
            parts = [str(self.channels[0])]
        else:
            parts = [f"channel {index}: {channel}" for index, channel in enumerate(self.channels)]
        return "; ".join(parts + ["correlated between channels"] * (self.opponent is not None))


def to_lag_table(values: ArrayLike, name: str = "correlation") -> LagTable:
    """Validate `values`, and return them as nested tuples."""
    message = f"{name} must be a table of finite numbers, [dy][dx], that starts at lag 0"
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(message) from error
    if array.ndim != 2 or not array.size or not np.isfinite(array).all() or array[0, 0] <= 0:
        raise InputError(message)
    return tuple(map(tuple, array.tolist()))
