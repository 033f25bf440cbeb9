"""BM4D: collaborative filtering of groups of similar cubes, in a volume or a time series."""

from dataclasses import dataclass

from patchprior.priors.bm3d import BM3D


@dataclass(frozen=True, kw_only=True)
class BM4D(BM3D):
    """Block matching and 4-D filtering of data with a ``Z`` or ``T`` axis. It needs no network to remove noise.

    Cubes of 4x4x4 voxels follow the motion between planes. `BM3D` denoises a single image, and whatever the
    neighboring planes do not share: an unrelated plane, or an event that lasts one frame.

    Parameters
    ----------
    step, window, group_sizes, stages, refresh, device
        The settings of that `BM3D`. The cubes have none, and are filtered on the CPU.

    References
    ----------
    Maggioni, Katkovnik, Egiazarian and Foi, "Nonlocal transform-domain filter for volumetric data denoising and
    reconstruction", IEEE TIP, 2013.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (8, 32, 32))
    >>> bool(patchprior.denoise(noisy, 0.1, patchprior.BM4D(), axes="ZYX").std() < 0.02)
    True
    """

    @property
    def uses_neighbors(self) -> bool:
        """Always true."""
        return True
