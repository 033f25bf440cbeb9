"""DnCNN (Zhang et al. 2017) with its published weights, as a module and as an ONNX file."""

import warnings

import torch
from torch import nn


def load_dncnn_module(data):
    layers = [
        layer
        for input_channels in [1] + [64] * 15
        for layer in (nn.Conv2d(input_channels, 64, 3, padding=1), nn.ReLU())
    ]
    network = nn.Sequential(*layers, nn.Conv2d(64, 1, 3, padding=1))
    # The file predates the format that PyTorch can load without running its pickle.
    weights = torch.load(data.root / "models/dncnn_25.pth", weights_only=False)
    network.load_state_dict({name.removeprefix("model."): tensor for name, tensor in weights.items()})
    return network.eval()


def export_dncnn_onnx(data):
    path = data.temporary_directory / "dncnn.onnx"
    dynamic_axes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            load_dncnn_module(data), (torch.zeros(1, 1, 32, 48),), path, dynamic_shapes=(dynamic_axes,), verbose=False
        )
    return path
