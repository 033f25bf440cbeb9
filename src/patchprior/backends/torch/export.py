"""Conversion of networks from PyTorch to ONNX files, and back."""

import logging
import warnings
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from patchprior._utils.paths import PathLike
from patchprior.backends.noise_map import CELL_SIZE, ENTRY_COUNT
from patchprior.backends.onnx.network import STAGE_SELECTOR, get_size_multiple
from patchprior.backends.torch.architectures import GUIDED_NETWORKS, build_network
from patchprior.io.atomic import write_atomically
from patchprior.io.weights import Weights, parse_header

_PARAMETER_PREFIX = "network."


class _HalfPrecisionWrapper(nn.Module):
    """Stores the parameters in float16, which halves the file. ONNX Runtime widens them once, on loading."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        for parameter in network.parameters():
            parameter.data = parameter.data.half()

    def forward(self, *inputs: Tensor) -> Any:
        parameters = {name: parameter.float() for name, parameter in self.network.named_parameters()}
        return torch.func.functional_call(self.network, parameters, inputs)


def write_network(path: PathLike, weights: Weights) -> None:
    """Write `weights` as an ONNX model that accepts any size that is a multiple of the network's."""
    network = _load_network(weights)
    multiple = get_size_multiple(weights.prior)
    if isinstance(network, nn.ModuleDict):
        estimator = _export_module(network["estimator"], {"image": (3, 1), "is_color": None}, multiple)
        remover_inputs = {"image": (3, 1), "noise_map": (ENTRY_COUNT, CELL_SIZE), "is_color": None}
        model = _merge_stages(estimator, _export_module(network["remover"], remover_inputs, multiple))
    else:
        channel_count, *_ = GUIDED_NETWORKS.get((weights.prior, weights.format_version), (3,))
        model = _export_module(network, {"features": (channel_count, 1)}, multiple)
    onnx.helper.set_model_props(model, weights.build_header())
    with write_atomically(path) as (temporary_path,):
        temporary_path.write_bytes(model.SerializeToString())


def read_network(path: PathLike) -> nn.Module:
    """Return the PyTorch form of a file from `write_network`, in evaluation mode."""
    model = onnx.load(path)
    subgraphs = [attribute.g for node in model.graph.node if node.op_type == "If" for attribute in node.attribute]
    graphs = {f"{graph.name}.": graph for graph in subgraphs} or {"": model.graph}
    tensors = {
        stage_prefix + initializer.name.removeprefix(_PARAMETER_PREFIX): onnx.numpy_helper.to_array(initializer)
        for stage_prefix, graph in graphs.items()
        for initializer in graph.initializer
        if initializer.name.startswith(_PARAMETER_PREFIX)
    }
    header = parse_header(path, {entry.key: entry.value for entry in model.metadata_props})
    return _load_network(header._replace(tensors=tensors))


def _load_network(weights: Weights) -> nn.Module:
    with torch.random.fork_rng([]):
        network = build_network(weights.prior, weights.format_version)
    network.load_state_dict({name: torch.tensor(weights.tensors[name]) for name in network.state_dict()})
    return network.eval().requires_grad_(False)


def _export_module(module: nn.Module, inputs: dict[str, tuple[int, int] | None], multiple: int) -> onnx.ModelProto:
    """Export `module`. `inputs` gives each input's channel count and stride, or `None` for a scalar."""
    rows = torch.export.Dim("rows")
    columns = torch.export.Dim("columns")
    examples = []
    dynamic_shapes = []
    for layout in inputs.values():
        channel_count, stride = layout or (1, 0)
        unit = multiple // stride if stride else 0
        examples.append(torch.ones(1, channel_count, 8 * unit or 1, 6 * unit or 1))
        dynamic_shapes.append({2: unit * rows, 3: unit * columns} if stride else None)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _HalfPrecisionWrapper(module).eval(),
            tuple(examples),
            input_names=list(inputs),
            dynamic_shapes=(tuple(dynamic_shapes),),
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # The exporter computes a zero bias for each bias-free convolution, which disables ONNX Runtime's blocked layout.
    for node in program.model.graph:
        if node.op_type == "Conv" and (bias := node.inputs[2]) is not None and not _is_parameter(bias):
            node.resize_inputs(2)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    model: onnx.ModelProto = program.model_proto
    del model.graph.value_info[:]
    for part in (model.graph, *model.graph.node):
        del part.metadata_props[:]  # They hold stack traces, and so the paths of the training machine.
    return model


def _is_parameter(value: Any) -> bool:
    """Return whether an ONNX value is a stored parameter, widened to float32."""
    producer = value.producer()
    return bool(producer.op_type == "Cast" and producer.inputs[0].is_initializer())


def _merge_stages(estimator: onnx.ModelProto, remover: onnx.ModelProto) -> onnx.ModelProto:
    """Return one model that runs either stage, as its input `STAGE_SELECTOR` says."""
    inputs = [onnx.helper.make_tensor_value_info(STAGE_SELECTOR, onnx.TensorProto.BOOL, [])]
    inputs += [_describe_tensor(value.name) for value in remover.graph.input]
    output_names = [f"output_{index}" for index in range(len(estimator.graph.output))]
    # The branches of an `If` must have equally many outputs.
    for name in output_names[len(remover.graph.output) :]:
        remover.graph.node.append(onnx.helper.make_node("Identity", ["is_color"], [f"unused_{name}"]))
        remover.graph.output.append(_describe_tensor(f"unused_{name}"))
    branches = [
        onnx.helper.make_graph(
            graph.node, name, [], [_describe_tensor(value.name) for value in graph.output], graph.initializer
        )
        for name, graph in (("estimator", estimator.graph), ("remover", remover.graph))
    ]
    node = onnx.helper.make_node("If", [STAGE_SELECTOR], output_names, then_branch=branches[0], else_branch=branches[1])
    graph = onnx.helper.make_graph([node], "blind_denoiser", inputs, list(map(_describe_tensor, output_names)))
    return onnx.helper.make_model(graph, opset_imports=remover.opset_import, ir_version=remover.ir_version)


def _describe_tensor(name: str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4)
