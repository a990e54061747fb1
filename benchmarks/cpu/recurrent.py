"""Times PyTorch's default exports of nn.LSTM and nn.GRU in Tandem and in ONNX Runtime."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.published import inputs
from benchmarks.published.__main__ import compare
from benchmarks.published.model import Model, Sample
from benchmarks.published.sources import ROOT


class Case(NamedTuple):
    cell: str
    units: int  # Also the number of inputs.
    layers: int
    batch: int
    steps: int

    def export(self, folder: Path) -> Path:
        file = folder / ("-".join(map(str, self)) + ".onnx")
        if not file.exists():
            import torch

            layer = getattr(torch.nn, self.cell)(
                self.units, self.units, self.layers, batch_first=True
            )
            example = torch.zeros(self.batch, self.steps, self.units)
            torch.onnx.export(layer.eval(), (example,), file, verbose=False)
        return file

    def sample(self, folder: Path, scratch: Path) -> Sample:
        data = inputs.uniform([self.batch, self.steps, self.units])
        model = Model(self.cell, self.cell, lambda _small: self.export(folder), data)
        return Sample(model, scratch, small=False)


CASES = [
    Case("LSTM", 32, 1, 1, 100),
    Case("GRU", 32, 1, 1, 100),
    Case("LSTM", 128, 2, 1, 100),
    Case("GRU", 128, 1, 8, 50),
    Case("LSTM", 512, 1, 1, 50),
    Case("LSTM", 512, 1, 32, 20),
]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m benchmarks.cpu.recurrent", description=__doc__
    )
    parser.add_argument("folder", type=Path, help="keeps the exported files")
    parser.add_argument("--tandem", type=Path, default=ROOT / "build/bin/tandem")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="timed, in each turn")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Cell | Units | Layers | Batch | Steps | Tandem | ONNX Runtime | Speed |")
    print("|---" * 8 + "|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs, _ = compare(case.sample(options.folder, Path(scratch)), options)
        print("|", *(f"{x} |" for x in case), f"{ours:.3g} | {theirs:.3g} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()
