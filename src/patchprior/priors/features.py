"""The input of the guided networks: the high-pass detail of an estimate, compressed so that any range is safe."""

from patchprior._utils.namespace import get_namespace
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.selection import get_array_backend

LOWPASS_SIGMA = 5.0
CONTRAST_WINDOW_SIGMA = 3.0
"""In pixels. The weight files were trained with both values."""


def compute_bounded_detail(estimate: DeviceArray, unit: float) -> tuple[DeviceArray, DeviceArray]:
    """Return the detail in `unit`s, times a smooth gain that limits its contrast to about 1, and that gain."""
    blur_planes = get_array_backend(estimate).blur_planes
    detail = (estimate - blur_planes(estimate, LOWPASS_SIGMA)) * float(1 / unit)
    energy = sum(plane * plane for plane in detail[:, None])
    gain = 1 / get_namespace(estimate).sqrt(1 + blur_planes(energy, CONTRAST_WINDOW_SIGMA))
    detail *= gain
    return detail, gain
