"""Turns a saved model into an OpenVINO graph, optionally with its convolutions in 8 bits."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from crowd.engines.graph import InferenceGraph, example_pixels
from crowd.engines.openvino_library import ov
from crowd.errors import CrowdError
from crowd.networks import load_network
from crowd.saved import Ranges, SavedModel

# Seven bits. Without VNNI, x86 adds pairs of products in 16 bits, which eight-bit weights would overflow.
_LARGEST_WEIGHT = 63


def convert(saved: SavedModel, int8: bool) -> Any:
    return convert_module(InferenceGraph(load_network(saved)), example_pixels(), saved.int8_ranges if int8 else {})


def convert_module(module: nn.Module, pixels: Tensor, ranges: Ranges) -> Any:
    """A graph for one image of any size, in which the layers in `ranges` are marked as 8-bit."""
    # These networks never ask for a size, so a trace at one serves all. Symbolic sizes take seconds longer.
    program = torch.export.export(module, (pixels,))
    graph = ov.convert_model(program, input=[([1, -1, -1, 3], ov.Type.u8)])
    if ranges:
        parameters = program.graph_signature.inputs_to_parameters
        calls = program.graph.find_nodes(op="call_function", target=torch.ops.aten.conv2d.default)
        _quantise(graph, {call.name: parameters[str(call.args[1])].removesuffix(".weight") for call in calls}, ranges)
    return graph


def _quantise(graph: Any, layer_of_call: dict[str, str], ranges: Ranges) -> None:
    """Mark the inputs and weights of the layers. The CPU plugin then picks integer kernels."""
    convolutions = {
        layer_of_call.get(operation.get_friendly_name().partition("/")[0]): operation
        for operation in graph.get_ordered_ops()
        if operation.get_type_name() == "Convolution"
    }
    # Conversion merges equal layers, such as the trunk of a stage that is still a copy of the one before.
    present = [name for name in ranges if name in convolutions]
    if not present:
        raise CrowdError("the model's int8 calibration names none of its layers")
    for name in present:
        _quantise_activations(convolutions[name].input_value(0), *ranges[name])
        _quantise_weights(convolutions[name].input(1))
    graph.validate_nodes_and_infer_types()


def _quantise_weights(port: Any) -> None:
    weights = port.get_source_output().get_node().get_data()  # (outputs, inputs, rows, columns)
    limit = np.abs(weights).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12)
    steps = weights * (_LARGEST_WEIGHT / limit)
    rounded = steps.round()
    for group in (weights[0, 0].size, weights[0].size):
        rounded = _keep_sums(rounded.reshape(-1, group), steps.reshape(-1, group))
    constant = ov.opset13.constant(rounded.reshape(weights.shape) * (limit / _LARGEST_WEIGHT), np.float32).output(0)
    port.replace_source_output(constant)
    byte_limit = limit * (127 / _LARGEST_WEIGHT)
    _insert_rounding(constant, -byte_limit, byte_limit, levels=255)


def _keep_sums(rounded: NDArray, exact: NDArray) -> NDArray:
    """Round the nearest calls of each row the other way, until the row's sum is right.

    A layer's inputs are positive and smooth, so an error in a kernel's sum shifts every output alike, and the count.
    """
    excess = (rounded - exact).sum(axis=1, keepdims=True).round()
    rank = ((exact - rounded) * np.sign(excess)).argsort(axis=1).argsort(axis=1)
    return (rounded - np.sign(excess) * (rank < np.abs(excess))).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)


def _quantise_activations(source: Any, low: float, high: float) -> None:
    """Round as early as possible, so that the layer before writes bytes and a pooling layer reads them."""
    while (kind := source.get_node().get_type_name()) in ("Relu", "MaxPool"):
        earlier = source.get_node().input_value(0)
        if len(earlier.get_target_inputs()) > 1:
            break
        if kind == "Relu":  # Rounding to a range that starts at zero does its work.
            for reader in source.get_target_inputs():
                reader.replace_source_output(earlier)
            source.get_node().input(0).replace_source_output(ov.opset13.constant(np.float32(0)).output(0))
        source = earlier
    if source.get_node().get_type_name() != "FakeQuantize":  # Else another reader of this tensor came first.
        _insert_rounding(source, np.float32(low), np.float32(high), levels=256)


def _insert_rounding(source: Any, low: Any, high: Any, levels: int) -> None:
    """Every reader gets the rounded values, a residual connection too, so no float copy is kept."""
    readers = source.get_target_inputs()
    rounded = ov.opset13.fake_quantize(source, low, high, low, high, levels)
    for reader in readers:
        reader.replace_source_output(rounded.output(0))
