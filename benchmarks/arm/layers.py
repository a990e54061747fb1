"""The layers, with their data, their expected results and their ONNX models."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

# As in worker.hpp. An output's zero point is the lowest number, which applies the ReLU.
INPUT_ZERO, OUTPUT_ZERO, WEIGHT_SCALE = -5, -128, 1 / 64
NUMBERS = {"f32": np.float32, "f16": np.float16, "int8": np.int8}

Array = Any


class Layer(NamedTuple):
    """A convolution with a bias and a ReLU. One of height 1 is a product with a matrix."""

    name: str
    is_tuned_on: bool
    height: int
    width: int
    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    groups: int = 1

    def output_size(self, size: int) -> int:
        return (size - 1) // self.stride + 1


# The channels are the networks' own. Images are cropped, since an emulator is slow.
LAYERS = [
    Layer("googlenet-conv1", True, 28, 28, 3, 64, taps=7, stride=2),
    Layer("googlenet-conv2-reduce", True, 28, 28, 64, 64),
    Layer("googlenet-3a-3x3", True, 14, 14, 96, 128, taps=3),
    Layer("googlenet-4a-5x5", True, 14, 14, 16, 48, taps=5),
    Layer("googlenet-4a-pool", True, 14, 14, 480, 64),
    Layer("googlenet-5a-5x5-reduce", True, 7, 7, 832, 32),
    Layer("mobilenet-1-pointwise", True, 28, 28, 32, 64),
    Layer("mobilenet-3-depthwise", True, 28, 28, 128, 128, taps=3, groups=128),
    Layer("mobilenet-5-pointwise", True, 14, 14, 256, 256),
    Layer("mobilenet-6-depthwise", True, 28, 28, 256, 256, taps=3, stride=2, groups=256),
    Layer("minilm-query", True, 1, 32, 384, 384),
    Layer("googlenet-conv2-3x3", False, 14, 14, 64, 192, taps=3),
    Layer("googlenet-3a-1x1", False, 14, 14, 192, 64),
    Layer("googlenet-4b-5x5-reduce", False, 14, 14, 512, 24),
    Layer("googlenet-4b-5x5", False, 14, 14, 24, 64, taps=5),
    Layer("googlenet-5a-pool", False, 7, 7, 832, 128),
    Layer("mobilenet-0", False, 56, 56, 3, 32, taps=3, stride=2),
    Layer("mobilenet-2-depthwise", False, 56, 56, 64, 64, taps=3, stride=2, groups=64),
    Layer("mobilenet-3-pointwise", False, 14, 14, 128, 128),
    Layer("mobilenet-7-depthwise", False, 14, 14, 512, 512, taps=3, groups=512),
    Layer("minilm-down", False, 1, 16, 1536, 384),
]


class Data(NamedTuple):
    image: Array  # Height, width, channel.
    weights: Array  # Output, height, width, input.
    bias: Array


def data_of(layer: Layer) -> Data:
    """Whole numbers. The image is mostly zeros, which QEMU multiplies fastest."""
    random = np.random.default_rng(0)
    shape = (layer.height, layer.width, layer.inputs)
    image = random.integers(-3, 4, shape) * (random.random(shape) < 0.05)
    filters = (layer.outputs, layer.taps, layer.taps, layer.inputs // layer.groups)
    return Data(image, random.integers(-127, 128, filters), random.integers(-99, 99, layer.outputs))


def expected_output(layer: Layer) -> Array:
    image, weights, bias = (array.astype(np.float32) for array in data_of(layer))
    pad = (layer.taps // 2,) * 2
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, (pad, pad, (0, 0))), (layer.taps, layer.taps), (0, 1)
    )[:: layer.stride, :: layer.stride]
    formula = "yxcij,oijc->yxo" if layer.groups == 1 else "yxoij,oijc->yxo"
    return np.maximum(np.einsum(formula, windows, weights, optimize=True) + bias, 0) * WEIGHT_SCALE


def check_output(layer: Layer, precision: str, file: Path, stored_as: str) -> None:
    expected = expected_output(layer).ravel()
    actual = np.fromfile(file, NUMBERS[stored_as]).astype(np.float32)
    if precision == "int8":
        actual -= OUTPUT_ZERO
    tolerance = {"f32": 1e-4 * expected.max(), "f16": 2e-2 * expected.max(), "int8": 1}[precision]
    if actual.shape != expected.shape or not np.abs(actual - expected).max() <= tolerance:
        raise SystemExit(f"{file} is not the result of {layer.name}")


def write_tensors(layer: Layer, precision: str, folder: Path) -> None:
    image, weights, bias = data_of(layer)
    if layer.groups != 1:  # Both peers take these with the channels innermost.
        weights = weights.transpose(3, 1, 2, 0)
    if precision == "int8":
        image = image + INPUT_ZERO
    else:
        weights, bias = weights * WEIGHT_SCALE, bias * WEIGHT_SCALE
    number = NUMBERS[precision]
    image.astype(number).tofile(folder / f"{layer.name}.input")
    weights.astype(number).tofile(folder / f"{layer.name}.weights")
    bias.astype(np.int32 if precision == "int8" else number).tofile(folder / f"{layer.name}.bias")


def write_model(layer: Layer, is_quantised: bool, file: Path) -> None:
    """Its input and output are NHWC, as a layer's are within a network."""
    _, weights, bias = data_of(layer)
    is_product = layer.height == 1
    weights = weights[:, 0, 0] if is_product else weights.transpose(0, 3, 1, 2)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(operator: str, *inputs: str | Array, **attributes: int | list[int]) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.array(value), f"c{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(operator, names, [f"v{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    x = "x" if is_product else add("Transpose", "x", perm=[0, 3, 1, 2])
    terms: list[Any] = [(array * WEIGHT_SCALE).astype(np.float32) for array in (weights, bias)]
    if is_quantised:
        x = add("DequantizeLinear", x, np.float32(1), np.int8(INPUT_ZERO))
        scales: Array = np.full(layer.outputs, WEIGHT_SCALE, np.float32)
        terms = [
            add("DequantizeLinear", array, scales, np.zeros(layer.outputs, array.dtype), axis=0)
            for array in (weights.astype(np.int8), bias.astype(np.int32))
        ]
    if is_product:
        y = add("Gemm", x, *terms, transB=1)
    else:
        strides, pads = [layer.stride] * 2, [layer.taps // 2] * 4
        y = add("Conv", x, *terms, strides=strides, pads=pads, group=layer.groups)
    y = add("Relu", y)
    if is_quantised:
        y = add("QuantizeLinear", y, np.float32(1), np.int8(OUTPUT_ZERO))
    if not is_product:
        y = add("Transpose", y, perm=[0, 2, 3, 1])
    kind = onnx.TensorProto.INT8 if is_quantised else onnx.TensorProto.FLOAT
    shape = ([] if is_product else [1, layer.height]) + [layer.width, layer.inputs]
    ports = helper.make_tensor_value_info("x", kind, shape)
    result = helper.make_tensor_value_info(y, kind, None)
    graph = helper.make_graph(nodes, layer.name, [ports], [result], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), file)
