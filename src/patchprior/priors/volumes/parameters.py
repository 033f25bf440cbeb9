"""The parameters of the stages, fitted on synthetic volumes and on scenes made from BSD300's training set."""

from typing import NamedTuple

from patchprior.backends.volume_protocol import CubeStage, TubeStage


class Stages(NamedTuple):
    """The stages, in order. Each one's result is the pilot of the next."""

    hard_threshold: CubeStage
    wiener: CubeStage
    tube: TubeStage
    """Small cubes cannot resolve a texture far below the noise. A tube averages it over three times as many planes."""

    @property
    def halo(self) -> int:
        """The distance in planes over which the result depends on the input."""
        stages: list[CubeStage | TubeStage] = [self.hard_threshold, self.wiener, self.tube]
        return sum(stage.depth - 1 + 2 * stage.radii[0] for stage in stages)


VOLUME_STAGES = Stages(
    CubeStage(
        group_size=16,
        radii=(3, 3, 7),
        mean_threshold=5.0,
        detail_threshold=8.5,
        frequency_factor=1.12,
        trajectory_factor=0.95,
        weight_exponent=0.5,
        edge_weight=0.5,
        column_step=1,
    ),
    CubeStage(
        group_size=32,
        radii=(3, 3, 7),
        mean_threshold=0.4,
        detail_threshold=0.6,
        frequency_factor=1.0,
        trajectory_factor=1.0,
        weight_exponent=1.0,
        edge_weight=0.5,
        column_step=2,
    ),
    TubeStage(depth=12, threshold=0.7, static_weight=0.1, max_mean_gain=0.035),
)
TEMPORAL_STAGES = Stages(
    VOLUME_STAGES.hard_threshold._replace(trajectory_factor=0.8, edge_weight=1.0),
    VOLUME_STAGES.wiener._replace(group_size=16, mean_threshold=0.25, detail_threshold=0.45, edge_weight=1.0),
    VOLUME_STAGES.tube,
)
"""A scene's textures recur along its trajectories only, and need lower thresholds than the surfaces in a volume."""
