"""Turns a saved model into an OpenVINO graph, optionally with its convolutions in 8 bits."""

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crowd.engines.graph import InferenceGraph, example_pixels
from crowd.engines.openvino_library import ov
from crowd.errors import CrowdError
from crowd.networks import load_network
from crowd.saved import Ranges, SavedModel

# Seven bits. Without VNNI, x86 adds pairs of products in 16 bits, which eight-bit weights would overflow.
_LARGEST_WEIGHT = 63
_LAYER_NAME = re.compile(r"__module\.(.+)/aten::")  # How the converter records the torch module of each operation.


def convert(saved: SavedModel, int8: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # The tracer warns of every constant.
        graph = ov.convert_model(
            InferenceGraph(load_network(saved)), example_input=example_pixels(), input=[([1, -1, -1, 3], ov.Type.u8)]
        )
    if int8:
        quantise(graph, saved.int8_ranges)
    return graph


def quantise(graph: Any, ranges: Ranges) -> None:
    """Mark the inputs and weights of each layer in `ranges` as 8-bit. The CPU plugin then picks integer kernels."""
    convolutions = {
        found[1]: operation
        for operation in graph.get_ordered_ops()
        if operation.get_type_name() == "Convolution" and (found := _LAYER_NAME.match(operation.get_friendly_name()))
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
