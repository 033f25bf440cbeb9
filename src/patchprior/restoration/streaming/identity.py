"""What must be equal for a run to reuse the chunks of an interrupted one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchprior._utils.progress import ignore_progress
from patchprior._utils.typing import Array
from patchprior.image.data import ImageData
from patchprior.image.normalization import Normalization
from patchprior.priors.provenance import describe_provenance
from patchprior.restoration.denoising.chunks import denoise_chunk
from patchprior.restoration.denoising.stacks import DenoisingSettings
from patchprior.restoration.streaming.tasks import compute_code_fingerprint

PROBE_SIZE = 96
"""In pixels: the height and width of the crop that `JobIdentity.probe` describes."""
MAX_PROBE_DEVIATION = 1e-3
"""Relative to the probe's norm. It admits the rounding of another CPU."""
_OBJECT_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class JobIdentity(NamedTuple):
    """The computation of a job. Each chunk's input has its own digest."""

    description: str
    """The settings, the hashes of the weights and of this package's code, and the libraries' versions."""
    probe: Array
    """The noise that the job removes from a crop. It reveals a change in a user's model, whose code has no hash."""

    def matches(self, other: JobIdentity) -> bool:
        """Return whether both jobs compute the same result, to rounding."""
        if (self.description, self.probe.shape) != (other.description, other.probe.shape):
            return False
        return bool(np.linalg.norm(self.probe - other.probe) <= MAX_PROBE_DEVIATION * np.linalg.norm(self.probe))


def identify_job(
    sample: ImageData, settings: DenoisingSettings, normalizations: Sequence[Normalization]
) -> JobIdentity:
    """Return the identity of a job on a series that has these `normalizations`, and of which `sample` has planes."""
    settings = replace(settings, workers=None, progress_callback=ignore_progress)
    description = settings, describe_provenance({"prior": settings.prior}), compute_code_fingerprint()
    width = min(sample.sizes["X"], PROBE_SIZE)
    height = min(sample.sizes["Y"], PROBE_SIZE)
    left = (sample.sizes["X"] - width) // 4 * 2  # An even origin keeps the pattern of a mosaic.
    top = (sample.sizes["Y"] - height) // 4 * 2
    crop = sample.crop(left, top, width, height)
    # As a chunk, the crop is not validated: `sigma` may far exceed the range of a flat region.
    core = (slice(None),) * len(crop.axes)
    denoised = denoise_chunk(crop, core, replace(settings, dtype=np.dtype(np.float64)), normalizations)
    return JobIdentity(_OBJECT_ADDRESS.sub("", repr(description)), np.nan_to_num(crop.data - denoised.data))
