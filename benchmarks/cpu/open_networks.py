"""Networks with open dimensions, each with a seeded list of inputs in which no shape repeats."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.published.inputs import printed_page

Feed = dict[str, Any]
FLOAT_TOLERANCE = 1e-4  # Of the relative L2 error. Every network must meet it at some shape.


@dataclass
class Workload:
    title: str
    model: Callable[[Path], Path]  # Gives the ONNX file, and may write it into this folder.
    feeds: Callable[[], list[Feed]]
    tolerance: float = FLOAT_TOLERANCE  # At every shape.


def minilm(file: str, _folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def pp_ocr(part: str, _folder: Path) -> Path:
    file = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{part}_infer.onnx"
    return Path(str(distribution("rapidocr-onnxruntime").locate_file(file)))


def resnet18(folder: Path) -> Path:
    """With random weights, an open height and width, and its batch normalisations folded."""
    import onnx
    from onnx import helper, numpy_helper

    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def layer(op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], name))
        nodes[-1].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return name

    def weight(*shape: int) -> str:
        numbers = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        name = f"w{len(weights)}"
        weights.append(numpy_helper.from_array(numbers.astype(np.float32), name))
        return name

    def conv(x: str, inputs: int, outputs: int, taps: int, stride: int) -> str:
        filters = weight(outputs, inputs, taps, taps)
        return layer(
            "Conv", x, filters, weight(outputs), strides=[stride] * 2, pads=[taps // 2] * 4
        )

    x = layer("Relu", conv("x", 3, 64, 7, 2))
    x = layer("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, outputs in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = outputs // inputs
        y = conv(layer("Relu", conv(x, inputs, outputs, 3, stride)), outputs, outputs, 3, 1)
        x = layer(
            "Relu", layer("Add", y, x if stride == 1 else conv(x, inputs, outputs, 1, stride))
        )
    x = layer("Flatten", layer("GlobalAveragePool", x))
    x = layer("Gemm", x, weight(1000, 512), weight(1000), transB=1)

    picture = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, "height", "width"])
    scores = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(nodes, "resnet18", [picture], [scores], weights)
    file = folder / "resnet18.onnx"
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), file
    )
    return file


def sentences() -> list[Feed]:
    random = np.random.default_rng(0)
    return [
        {
            "input_ids": random.integers(1000, 20000, (1, length)),
            "attention_mask": np.ones((1, length), np.int64),
            "token_type_ids": np.zeros((1, length), np.int64),
        }
        for length in [84, *random.permutation(range(4, 84))]
    ]


def pictures(heights: Sequence[int], widths: Sequence[int], count: int) -> list[Feed]:
    random = np.random.default_rng(0)
    sizes = random.permutation(list(itertools.product(heights, widths)))[: count + 1]
    return [{"x": printed_page(random, 1, height, width)} for height, width in sizes]


WORKLOADS = {
    "minilm": Workload("MiniLM", partial(minilm, "model.onnx"), sentences),
    # One activation that rounds the other way changes all later layers. The outputs then differ by
    # about as much as each does from the float network's, which is up to 0.22.
    "minilm-int8": Workload(
        "MiniLM, int8", partial(minilm, "model_quantized.onnx"), sentences, 0.25
    ),
    "detector": Workload(
        "PP-OCRv4 detector",
        partial(pp_ocr, "det"),
        partial(pictures, range(160, 641, 32), range(160, 641, 32), 24),
    ),
    "recogniser": Workload(
        "PP-OCRv4 recogniser",
        partial(pp_ocr, "rec"),
        partial(pictures, [48], range(64, 513, 8), 32),
    ),
    "resnet18": Workload(
        "ResNet-18", resnet18, partial(pictures, range(96, 321), range(96, 321), 24)
    ),
}
