"""Runs an ONNX convolutional network as plain PyTorch calls."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
import torch.nn.functional as F

Attributes = dict[str, Any]


def padding(a: Attributes) -> list[int]:
    top, left, bottom, right = a.get("pads", [0, 0, 0, 0])
    if (top, left) != (bottom, right):
        raise ValueError("PyTorch's layers pad both ends of an axis alike")
    return [top, left]


def conv(a: Attributes, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.conv2d(x, w, bias, a["strides"], padding(a), a["dilations"], a["group"])


def max_pool(a: Attributes, x: torch.Tensor) -> torch.Tensor:
    return F.max_pool2d(x, a["kernel_shape"], a["strides"], padding(a), 1, bool(a["ceil_mode"]))


def average_pool(a: Attributes, x: torch.Tensor) -> torch.Tensor:
    flags = bool(a["ceil_mode"]), bool(a["count_include_pad"])
    return F.avg_pool2d(x, a["kernel_shape"], a["strides"], padding(a), *flags)


def gemm(a: Attributes, x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.linear(x, w if a.get("transB") else w.t(), bias)


OPERATORS: dict[str, Callable[..., torch.Tensor]] = {
    "Add": lambda a, x, y: x + y,
    "AveragePool": average_pool,
    "Clip": lambda a, x, low, high: F.hardtanh(x, low, high),
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": conv,
    "Flatten": lambda a, x: x.flatten(1),
    "Gemm": gemm,
    "GlobalAveragePool": lambda a, x: F.adaptive_avg_pool2d(x, 1),
    "MaxPool": max_pool,
    "Relu": lambda a, x: F.relu(x),
}


def to_torch(tensor: onnx.TensorProto) -> torch.Tensor:
    return torch.tensor(onnx.numpy_helper.to_array(tensor))


class TorchNetwork:
    """A callable from the network's one input to its one output, on the GPU."""

    def __init__(self, path: Path, dtype: torch.dtype, layout: torch.memory_format) -> None:
        graph = onnx.load(path).graph
        self.input, self.output = graph.input[0].name, graph.output[0].name
        self.constants: dict[str, Any] = {t.name: to_torch(t) for t in graph.initializer}
        self.layers: list[tuple[str, Attributes, list[str], str]] = []
        for node in graph.node:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            if node.op_type == "Constant":
                self.constants[node.output[0]] = to_torch(attributes["value"])
            else:
                self.layers.append((node.op_type, attributes, list(node.input), node.output[0]))
        for name, tensor in self.constants.items():
            if tensor.ndim == 0:
                self.constants[name] = tensor.tolist()
            else:
                form = layout if tensor.ndim == 4 else torch.contiguous_format
                self.constants[name] = tensor.to("cuda", dtype).contiguous(memory_format=form)
        self.readers = dict(Counter(name for layer in self.layers for name in layer[2]))

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        values = {**self.constants, self.input: x}
        readers = dict(self.readers)
        for op, attributes, inputs, output in self.layers:
            values[output] = OPERATORS[op](attributes, *(values[name] for name in inputs))
            # As in a hand-written module, a dead tensor's memory is used again while it is cached.
            for name in inputs:
                readers[name] -= 1
                if readers[name] == 0:
                    del values[name]
        return values[self.output]
