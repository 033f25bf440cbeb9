"""An array with its axes and metadata."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Image
from patchprior._utils.validation import validate_choice, validate_number
from patchprior.image.arrays import apply_mask, convert_to_array, is_dask_array, is_masked_array, split_mask
from patchprior.image.axes import (
    convert_from_stack,
    convert_to_stack,
    get_channel_axis,
    get_plane_axes,
    infer_stack_axes,
    validate_axes,
)
from patchprior.image.lazy_array import LazyArray
from patchprior.image.metadata import (
    BAYER_PATTERNS,
    CHANNEL_MODES,
    IDENTITY_TRANSFORM,
    BayerPattern,
    Channel,
    ChannelMode,
    HistoryEntry,
    PixelTransform,
    Spacing,
    shift_bayer_pattern,
)


@dataclass(frozen=True, eq=False)
class ImageData:
    """An array with its axes and metadata. It is immutable: `dataclasses.replace` returns a modified copy.

    Parameters
    ----------
    data : array_like
        Real numbers. A memory map or a Dask array stays lazy.
    axes : str
        One letter of ``"TZCYXS"`` for each axis, in any order: time, depth, independent channels, rows, columns and
        color samples. The last of two or four color samples is alpha.
    spacing : mapping of str to Spacing, optional
        The calibration of each axis that has one.
    channels : sequence of Channel, optional
        The meaning of each index along ``C``.
    valid_mask : ndarray of bool, optional
        With the shape of `data`; false where a value is missing. NaN is always missing.
    bayer : {"RGGB", "BGGR", "GRBG", "GBRG"}, optional
        The pattern of a raw mosaic.
    has_premultiplied_alpha : bool, optional
        Whether the color samples are multiplied by alpha.
    metadata : mapping, optional
        One entry for each kind of metadata, such as ``"icc_profile"``, ``"imagej"`` or ``"fits"``. The module that
        reads an entry defines its type.
    history : sequence of HistoryEntry, optional
        The operations that were applied since the file was read.
    transform : PixelTransform, optional
        The crop and zoom since the file was read. `spacing` reflects it; writers apply it to `metadata`.
    name : str, optional
        The name of this series or extension in its file.
    other_series : sequence of ImageData, optional
        The file's further series or science extensions. `denoise` and `save_image` process them too.

    Examples
    --------
    >>> patchprior.ImageData(np.zeros((5, 2, 32, 48)), "ZCYX").sizes
    {'Z': 5, 'C': 2, 'Y': 32, 'X': 48}
    """

    data: Any = field(repr=False)
    axes: str
    _: KW_ONLY
    spacing: Mapping[str, Spacing] = field(default_factory=dict)
    channels: Sequence[Channel] = ()
    valid_mask: Any = field(default=None, repr=False)
    bayer: BayerPattern | None = None
    has_premultiplied_alpha: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)
    history: Sequence[HistoryEntry] = ()
    transform: PixelTransform = IDENTITY_TRANSFORM
    name: str = ""
    other_series: Sequence[ImageData] = ()

    def __post_init__(self) -> None:
        if is_masked_array(self.data):
            data, mask = split_mask(self.data)
            object.__setattr__(self, "data", data)
            object.__setattr__(self, "valid_mask", ~mask & (True if self.valid_mask is None else self.valid_mask))
        if not (is_dask_array(self.data) or isinstance(self.data, np.memmap | LazyArray)):
            object.__setattr__(self, "data", convert_to_array(self.data))
        shape = self.data.shape
        if self.data.dtype.kind not in "biuf" or self.data.size == 0:
            raise InputError(f"data must be a nonempty array of real numbers; got {self.data.dtype} of shape {shape}")
        validate_axes(self.axes, shape)
        for axis, spacing in self.spacing.items():
            validate_choice("spacing axis", axis, tuple("TZYX"))
            if not isinstance(spacing, Spacing):
                raise InputError(f"spacing[{axis!r}] must be a Spacing(step, unit); got {spacing!r}")
            validate_number(f"spacing[{axis!r}].step", spacing.step, positive=True)
        if self.channels and len(self.channels) != self.sizes.get("C", 1):
            raise InputError(f"channels has {len(self.channels)} entries, but the axis sizes are {self.sizes}")
        if self.valid_mask is not None and (np.shape(self.valid_mask) != shape or self.valid_mask.dtype != np.bool):
            raise InputError(f"valid_mask must be a boolean array of shape {shape}; got {np.shape(self.valid_mask)}")
        if self.bayer is not None:
            validate_choice("bayer", self.bayer, BAYER_PATTERNS)

    @classmethod
    def from_stack(cls, stack: Any, has_independent_channels: bool = False, **fields: Any) -> ImageData:
        """Wrap `(N, H, W)` or `(N, H, W, C)` planes whose axes are unknown. Several planes become ``Z``."""
        axes = infer_stack_axes(stack.shape, has_independent_channels)
        return cls(convert_from_stack(stack, axes, {"Z": len(stack)}), axes, **fields)

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis."""
        return dict(zip(self.axes, self.data.shape, strict=True))

    @property
    def plane_count(self) -> int:
        """The length of `to_stack()`."""
        return math.prod(self.sizes[axis] for axis in get_plane_axes(self.axes))

    @property
    def channel_count(self) -> int:
        """The number of values in each pixel of `to_stack()`."""
        return self.sizes.get(get_channel_axis(self.axes), 1)

    def has_independent_channels(self, channels: ChannelMode = "auto") -> bool:
        """Return whether the pixels of `to_stack()` hold several values that are not colors. `channels` overrides."""
        validate_choice("channels", channels, CHANNEL_MODES)
        is_independent = "S" not in self.axes if channels == "auto" else channels == "independent"
        return is_independent and self.channel_count > 1

    def to_stack(self) -> Any:
        """Return `data` as `(N, H, W)` or `(N, H, W, C)`: ``S`` or else ``C`` comes last, and other axes merge."""
        return convert_to_stack(self.data, self.axes)

    def to_masked_stack(self) -> Any:
        """Return `to_stack()`, as a masked array if there is a `valid_mask`."""
        if self.valid_mask is None:
            return self.to_stack()
        return apply_mask(self.to_stack(), ~convert_to_stack(self.valid_mask, self.axes))

    def with_stack(self, stack: Any, zoom: float = 1.0) -> ImageData:
        """Return this series with new planes, on each of its axes that they still match. `zoom` scales its grid."""
        validate_number("zoom", zoom, positive=True)
        inferred_axes = infer_stack_axes(stack.shape)
        channel_axis = get_channel_axis(self.axes)
        has_same_planes = len(stack) == self.plane_count
        has_same_channels = math.prod(stack.shape[3:]) == self.channel_count
        axes = self.axes
        if not (has_same_planes and has_same_channels):
            plane_axes = get_plane_axes(axes if has_same_planes else inferred_axes)
            channel_axis = channel_axis if has_same_channels else get_channel_axis(inferred_axes)
            if "C" in plane_axes and channel_axis != "S":
                plane_axes = get_plane_axes(inferred_axes)
                has_same_planes = False
            axes = f"{plane_axes}YX{channel_axis}"
        data = convert_from_stack(stack, axes, self.sizes if has_same_planes else {"Z": len(stack)})
        sizes = dict(zip(axes, data.shape, strict=True))
        zooms = _compute_axis_zooms(self.sizes, sizes, zoom)
        spacing = {
            axis: Spacing(step / zooms.get(axis, 1), unit)
            for axis, (step, unit) in self.spacing.items()
            if axis in "YX" or has_same_planes
        }
        valid_mask = None
        if self.valid_mask is not None and has_same_planes and has_same_channels and not is_masked_array(data):
            valid_mask = resize_nearest(self.valid_mask, axes, sizes)
        return replace(
            self,
            data=data,
            axes=axes,
            spacing=spacing,
            channels=self.channels if sizes.get("C") == self.sizes.get("C") else (),
            valid_mask=valid_mask,
            bayer=self.bayer if zoom == 1 and has_same_channels else None,
            transform=self.transform._replace(
                zoom=self.transform.zoom * zooms["X"],
                aspect_ratio=self.transform.aspect_ratio * zooms["Y"] / zooms["X"],
            ),
            other_series=(),
        )

    def split_images(self, channels: ChannelMode = "auto") -> dict[str, Image]:
        """Return each plane, or each independent channel of each plane, keyed by a suffix for output file names."""
        if self.other_series:
            return {
                f"-series{index + 1}{suffix}": image
                for index, series in enumerate(self.list_series())
                for suffix, image in series.split_images(channels).items()
            }
        digit_count = len(str(self.plane_count))
        planes = {
            f"-page{index + 1:0{digit_count}}" if self.plane_count > 1 else "": convert_to_array(plane)
            for index, plane in enumerate(self.to_masked_stack())
        }
        if not self.has_independent_channels(channels):
            return planes
        return {
            f"{suffix}-channel{index + 1}": plane[..., index]
            for suffix, plane in planes.items()
            for index in range(self.channel_count)
        }

    def with_images(self, images: Sequence[Image], channels: ChannelMode = "auto") -> ImageData:
        """Invert `split_images`, for images of any dtype. A different width scales the grid."""
        results = []
        remaining_images = iter(images)
        for series in self.list_series():
            is_split = series.has_independent_channels(channels)
            image_count = series.plane_count * (series.channel_count if is_split else 1)
            planes = list(itertools.islice(remaining_images, image_count))
            is_masked = any(map(np.ma.is_masked, planes))
            stack = np.ma.stack(planes) if is_masked else np.stack(list(map(np.asarray, planes)))
            if is_split:
                stack = np.moveaxis(stack.reshape(series.plane_count, -1, *stack.shape[1:]), 1, -1)
            results.append(series.with_stack(stack, stack.shape[2] / series.sizes["X"]))
        return join_series(results)

    def crop(self, left: int, top: int, width: int, height: int) -> ImageData:
        """Return a rectangle of every plane of this series."""
        if not (0 <= left < left + width <= self.sizes["X"] and 0 <= top < top + height <= self.sizes["Y"]):
            raise InputError(
                f"crop {left},{top},{width},{height} is not within the image, "
                f"which is {self.sizes['X']} by {self.sizes['Y']} pixels"
            )
        slices = {"Y": slice(top, top + height), "X": slice(left, left + width)}
        index = tuple(slices.get(axis, slice(None)) for axis in self.axes)
        zoom, source_left, source_top, aspect_ratio, was_cropped = self.transform
        is_cropped = was_cropped or (height, width) != (self.sizes["Y"], self.sizes["X"])
        return replace(
            self,
            data=self.data[index],
            valid_mask=None if self.valid_mask is None else self.valid_mask[index],
            bayer=self.bayer and shift_bayer_pattern(self.bayer, left, top),
            transform=PixelTransform(
                zoom, source_left + left / zoom, source_top + top / (zoom * aspect_ratio), aspect_ratio, is_cropped
            ),
            other_series=(),
        )

    def with_history_entry(self, operation: str, **parameters: Any) -> ImageData:
        """Return a copy whose `history` ends with this operation."""
        return replace(self, history=(*self.history, HistoryEntry(operation, parameters)))

    def make_placeholder(self, dtype: DTypeLike | None = None) -> ImageData:
        """Return a copy with zeros of `dtype` that occupy no memory, to check an output format in advance."""
        return self.map_series(
            lambda series: replace(
                series, data=np.broadcast_to(np.zeros((), dtype or series.data.dtype), series.data.shape)
            )
        )

    def with_native_byte_order(self) -> ImageData:
        """Return this series with `data` in the machine's byte order."""
        dtype = self.data.dtype
        return self if dtype.isnative else replace(self, data=self.data.astype(dtype.newbyteorder("=")))

    def list_series(self) -> list[ImageData]:
        """Return this series and each of `other_series`, as separate objects."""
        return [replace(self, other_series=()), *self.other_series]

    def map_series(self, function: Callable[[ImageData], ImageData]) -> ImageData:
        """Apply `function` to each of `list_series()`, and join the results."""
        return join_series([function(series) for series in self.list_series()])


def join_series(series: Sequence[ImageData]) -> ImageData:
    """Invert `ImageData.list_series`."""
    return replace(series[0], other_series=tuple(series[1:]))


def _compute_axis_zooms(source_sizes: Mapping[str, int], sizes: Mapping[str, int], zoom: float) -> dict[str, float]:
    """Return the size ratios of Y and X if they are `zoom` up to rounding, and otherwise `zoom` for both."""
    ratios = {axis: sizes[axis] / source_sizes[axis] for axis in "YX"}
    rounding_error = (1 / source_sizes["Y"] + 1 / source_sizes["X"]) / 2
    is_rounded = zoom != 1 and all(abs(ratio - zoom) <= rounding_error for ratio in ratios.values())
    return ratios if is_rounded else dict.fromkeys("YX", zoom)


def resize_nearest(array: Any, axes: str, sizes: Mapping[str, int]) -> Any:
    """Resample Y and X to `sizes` by nearest neighbor."""
    for axis in "YX":
        length = array.shape[axes.index(axis)]
        if length != sizes[axis]:
            indices = (2 * np.arange(sizes[axis]) + 1) * length // (2 * sizes[axis])
            array = np.take(array, indices, axes.index(axis))
    return array
