"""What can be trained, and the trainer for each."""

import pkgutil
from typing import NamedTuple

from patchprior._utils.errors import InputError
from patchprior._utils.paths import PathLike
from patchprior.backends.torch.devices import require_available_device, require_torch
from patchprior.io.weights import NETWORK_FORMAT_VERSION
from patchprior.training.trainer import Trainer


class TrainingTarget(NamedTuple):
    """One kind of weight file."""

    class_path: str
    """`module:class` within this package. It is imported on demand, since most need PyTorch."""
    step_count: int
    """The default."""
    needs_torch: bool = True
    is_network: bool = False

    @property
    def format_version(self) -> int:
        """The version of a new file."""
        return NETWORK_FORMAT_VERSION if self.is_network else 1


TRAINING_TARGETS = {
    "ksvd": TrainingTarget("ksvd:DictionaryTrainer", 150, needs_torch=False),
    "epll": TrainingTarget("epll:MixtureTrainer", 250, needs_torch=False),
    "foe": TrainingTarget("fields:FieldsOfExpertsModel", 1500),
    "shrinkage-fields": TrainingTarget("fields:ShrinkageFieldsModel", 5000),
    "mlp": TrainingTarget("mlp:MLPModel", 1500),
    "auto": TrainingTarget("guided:GuidedDenoiserModel", 12000, is_network=True),
    "auto-colour": TrainingTarget("guided:GuidedDenoiserModel", 5000, is_network=True),
    "auto-blind": TrainingTarget("blind:BlindDenoiserModel", 10000, is_network=True),
    "upscale": TrainingTarget("upscaler:UpscalerModel", 3000, is_network=True),
}


def create_trainer(
    prior: str, format_version: int, seed: int, device: str = "cpu", start_from: PathLike | None = None
) -> Trainer:
    """Return the trainer for a weight file of `prior` in `format_version`."""
    target = TRAINING_TARGETS[prior]
    if not target.needs_torch and device != "cpu":
        raise InputError(f"device={device!r} does not apply to {prior}, which trains on the CPU; omit device")
    if target.needs_torch:
        require_torch(f"training {prior}", "onnx", "onnxscript")
        require_available_device(device)
    class_path = "guided:GuidedUpscalerModel" if (prior, format_version) == ("upscale", 1) else target.class_path
    factory = pkgutil.resolve_name(f"{__package__}.{class_path}")
    if not target.needs_torch:
        trainer: Trainer = factory()
        return trainer
    from patchprior.training.gradient_descent import GradientDescentTrainer, TrainableModel

    def build_model(seed: int) -> TrainableModel:
        model = factory(prior, format_version, seed) if target.is_network else factory(seed)
        if start_from is not None:
            model.load_initial_weights(start_from)
        assert isinstance(model, TrainableModel)
        return model

    return GradientDescentTrainer(build_model, seed, device)
