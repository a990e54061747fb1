"""An entry of the list, and what it means for Tandem to match its home runtime on it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.published.home import LITERT, ONNX_RUNTIME, Home, litert_inputs
from benchmarks.published.inputs import Arrays, Inputs
from benchmarks.published.sources import Source


def largest_relative_error(actual: Arrays, expected: Arrays) -> float:
    """The relative L2 error of the worst output."""
    kinds = [[(array.dtype.name, array.shape) for array in side] for side in (actual, expected)]
    if kinds[0] != kinds[1]:
        raise ValueError(f"the outputs are {kinds[0]}, and should be {kinds[1]}")
    if not any(array.any() for array in expected):
        raise ValueError("the expected outputs are empty or all zero, so they prove nothing")
    errors = [
        np.linalg.norm(ours.astype(np.float64) - theirs)
        / (np.linalg.norm(theirs.astype(np.float64)) or 1)
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    return float(np.max(errors))  # Which keeps a NaN.


def error_of_detections(actual: Arrays, expected: Arrays) -> float:
    """For boxes, scores and labels. Rounding may swap boxes whose scores are all but equal."""
    if actual[0].shape != expected[0].shape:
        return largest_relative_error(actual, expected)
    distances = np.abs(expected[0][:, None] - actual[0]).max(axis=2)
    distances[np.abs(expected[1][:, None] - expected[1]) > 1e-5] = np.inf
    distances[expected[2][:, None] != actual[2]] = np.inf
    order = distances.argmin(axis=1)
    if len(set(order)) != len(order):
        raise ValueError("the detections do not match one to one")
    return largest_relative_error([array[order] for array in actual], expected)


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    source: Source
    inputs: Inputs | None = None  # A TFLite file gets random ones by default.
    tolerance: float = 1e-4
    error: Callable[[Arrays, Arrays], float] = largest_relative_error
    home: Home | None = None  # By default, the runtime of the file's format.


@dataclass
class Sample:
    """A model with its file and inputs, which are also in `folder` for the `tandem` command."""

    model: Model
    folder: Path
    small: bool

    def __post_init__(self) -> None:
        self.file = self.model.source(self.small)
        self.home = self.model.home or (LITERT if self.file.suffix == ".tflite" else ONNX_RUNTIME)
        random = np.random.default_rng(0)
        make = self.model.inputs
        self.arrays = make(random, self.small) if make else litert_inputs(self.file, random)
        self.arguments = [self.file]
        for index, array in enumerate(self.arrays):
            self.arguments.append(self.folder / f"input_{index}.npy")
            np.save(self.arguments[-1], array)

    def check(self, outputs: Path, expected: Arrays) -> float:
        """Gives the error of the results that `tandem` wrote, and raises if it is too large."""
        count = len(list(outputs.glob("output_*.npy")))
        actual = [np.load(outputs / f"output_{index}.npy") for index in range(count)]
        error = self.model.error(actual, expected)
        if not error <= self.model.tolerance:
            raise ValueError(f"{self.model.name} differs from {self.home.title} by {error:.1e}")
        return error
