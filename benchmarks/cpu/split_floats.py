"""Would a float32 product be faster as a sum of bf16 products, and as accurate?

Each factor is split into three bf16 parts. The products of the parts lie side by side along K, so
one MatMul in bf16 adds them up. Its time leaves out the splitting, and includes rounding the parts
of the input. The processor must have bf16 instructions.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from benchmarks.cpu.peers import HERE, output_of, print_row

SHAPES = [(128, 768, 3072), (1500, 384, 1536), (784, 512, 128)]
# The parts of the input and of the weights that are multiplied, with the smallest products first.
PAIRS = [(2, 0), (1, 1), (0, 2), (1, 0), (0, 1), (0, 0)]
ROUNDS = 3

Floats = NDArray[np.float32]


def parts_of(x: Floats) -> list[Floats]:
    parts = []
    for _ in range(3):
        parts.append(((x.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32))
        x = x - parts[-1]
    return parts


def write_product(x: Floats, weights: Floats, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [len(x), weights.shape[1]])],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", x)


def milliseconds_of(tandem: Path, folder: Path, precision: str) -> float:
    files = [folder / "model.onnx", folder / "x.npy", "--output-dir", folder]
    settings = ["--devices=cpu", "--threads=2", "--seconds=0.1", f"--precision={precision}"]
    return float(json.loads(output_of(tandem, "bench", "--json", *files, *settings))["median_ms"])


def compare(tandem: Path, shape: tuple[int, int, int], root: Path) -> list[str]:
    random = np.random.default_rng(0)
    x = random.standard_normal(shape[:2], np.float32)
    weights = random.standard_normal(shape[1:], np.float32)
    exact = x.astype(np.float64) @ weights
    write_product(x, weights, root / "whole")
    left, right = parts_of(x), parts_of(weights)
    for name, pairs in {"six": PAIRS, "three": PAIRS[3:]}.items():
        write_product(
            np.hstack([left[i] for i, _ in pairs]),
            np.vstack([right[j] for _, j in pairs]),
            root / name,
        )
    forms = {"whole": "f32", "six": "bf16", "three": "bf16"}
    rounds = [
        {name: milliseconds_of(tandem, root / name, forms[name]) for name in forms}
        for _ in range(ROUNDS)
    ]
    cells = []
    for name in forms:
        error = np.linalg.norm(np.load(root / name / "output_0.npy") - exact)
        cells += [f"{statistics.median(times[name] for times in rounds):.3g}"]
        cells += [f"{error / np.linalg.norm(exact):.0e}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", type=Path, default=HERE.parents[1] / "build/bin/tandem")
    options = parser.parse_args()
    heads = ["M x K x N"]
    for title in ["Float32", "Six products", "Three products"]:
        heads += [f"{title}, ms", "Error"]
    print_row(*heads)
    print("|---" * len(heads) + "|")
    with tempfile.TemporaryDirectory() as name:
        for shape in SHAPES:
            print_row(" x ".join(map(str, shape)), *compare(options.tandem, shape, Path(name)))


if __name__ == "__main__":
    main()
