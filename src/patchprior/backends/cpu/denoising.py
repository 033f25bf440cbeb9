"""The CPU implementation of `DenoisingOperations` and `VolumeOperations`."""

from patchprior.backends.cpu.bm3d.stage import compute_match_distance_map, run_bm3d_stage
from patchprior.backends.cpu.bm4d.motion import compute_motion_costs
from patchprior.backends.cpu.bm4d.stage import filter_cube_groups, filter_tubes
from patchprior.backends.cpu.nlm.adaptive_window import average_adaptive_windows
from patchprior.backends.cpu.nlm.fixed_window import average_fixed_window


class CpuDenoisingOperations:
    """BM3D, BM4D and non-local means as Numba kernels. The protocols document each method."""

    run_bm3d_stage = staticmethod(run_bm3d_stage)
    compute_match_distance_map = staticmethod(compute_match_distance_map)
    compute_motion_costs = staticmethod(compute_motion_costs)
    filter_cube_groups = staticmethod(filter_cube_groups)
    filter_tubes = staticmethod(filter_tubes)
    average_fixed_window = staticmethod(average_fixed_window)
    average_adaptive_windows = staticmethod(average_adaptive_windows)
