"""Times the tokens of two Llamas on a GPU, in Tandem and in compiled PyTorch, taking turns."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.random_llama import LLAMAS, write_onnx
from benchmarks.side import Side

PYTORCH_FORMS = ["sdpa", "products", "tuned"]
TOLERANCE = 1e-3


def compare(sizes: str, folder: Path, options: argparse.Namespace) -> None:
    lengths = options.lengths
    sides = {
        f"PyTorch, {form}": Side(
            sys.executable, "-m", "benchmarks.gpu.pytorch_tokens", sizes, form, *lengths
        )
        for form in PYTORCH_FORMS
    }
    write_onnx(LLAMAS[sizes], folder, accuracy_level=0)
    for device in [*options.devices, "cpu"]:
        sides[device] = Side(
            options.program, folder / "model.onnx", device, folder / device, *lengths
        )
    for side in sides.values():
        side.answer()
    sides.pop("cpu").close()
    for length in lengths:
        expected = np.load(folder / f"cpu-{length}.npy")
        for device in options.devices:
            error = np.abs(np.load(folder / f"{device}-{length}.npy") - expected).max()
            if not error <= TOLERANCE * np.abs(expected).max():
                sys.exit(f"{device} differs from the CPU by {error}, after {length} tokens")
        rounds = [[float(s.answer(length)) for s in sides.values()] for _ in range(options.rounds)]
        for name, times in zip(sides, zip(*rounds, strict=True), strict=True):
            print(f"| {sizes} | {length} | {name} | {statistics.median(times):.3f} |", flush=True)
    for side in sides.values():
        side.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.gpu.tokens", description=__doc__)
    parser.add_argument("--program", type=Path, default="build/bin/token_benchmark")
    parser.add_argument("--devices", nargs="+", default=["opencl", "vulkan"])
    parser.add_argument("--models", nargs="+", choices=LLAMAS, default=list(LLAMAS))
    parser.add_argument("--lengths", nargs="+", type=int, default=[128, 2048])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Model | Context | Runtime | Token, ms |\n|---|---|---|---|")
    for sizes in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(sizes, Path(folder), options)


if __name__ == "__main__":
    main()
