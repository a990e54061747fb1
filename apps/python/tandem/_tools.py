"""Profiling, verifying and quantising a loaded model."""

import json
import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from tandem._arrays import arrange
from tandem._model import Model
from tandem._progress import Progress
from tandem._runtime import StrPath
from tandem.lib import _native

Inputs = ArrayLike | Mapping[str, ArrayLike]
"""The one input of a model, or all its inputs by name."""


@dataclass(frozen=True)
class StepProfile:
    """Layers that a plugin fused, a change of layout, or a partition's transfers."""

    layers: list[str]
    device: str
    method: str
    ms: float
    work: float
    """The arithmetic operations of those layers, done the plain way."""


@dataclass(frozen=True)
class LayerVerdict:
    name: str
    op: str
    device: str
    error: float
    """By itself, on the reference's inputs."""
    accumulated: float
    """When it reads what the devices made of the layers before."""


@dataclass(frozen=True)
class Verdict:
    """Errors are relative L2 errors, and infinite where only one side is a number."""

    passed: bool
    first_difference: str | None
    """The name of the layer at which the model goes wrong."""
    tolerance: float
    model_error: float
    layers: list[LayerVerdict]

    def __bool__(self) -> bool:
        return self.passed


def _arranged(model: Model, inputs: Inputs) -> list[NDArray[Any]]:
    if isinstance(inputs, Mapping):
        return arrange(model.inputs, (), inputs)
    return arrange(model.inputs, (inputs,), {})


def _with_infinities(entry: dict[str, Any], *keys: str) -> dict[str, Any]:
    """JSON has no infinity, so one arrives as None."""
    return entry | {key: math.inf for key in keys if entry[key] is None}


def profile(model: Model, inputs: Inputs) -> list[StepProfile]:
    """Runs the model once to warm it up, and then times each step of a second run."""
    steps = json.loads(_native.profile(model._loaded(), _arranged(model, inputs)))["steps"]
    return [StepProfile(**step) for step in steps]


def verify(model: Model, inputs: Inputs, *, tolerance: float | None = None) -> Verdict:
    """Compares each layer, and the whole model, with the reference plugin.

    The default tolerance is 1e-4 in f32, 1e-2 in f16 and 5e-2 in bf16.
    """
    found = json.loads(_native.verify(model._loaded(), _arranged(model, inputs), tolerance))
    found["layers"] = [
        LayerVerdict(**_with_infinities(layer, "error", "accumulated")) for layer in found["layers"]
    ]
    return Verdict(**_with_infinities(found, "model_error", "tolerance"))


def quantize(
    model: Model, samples: Iterable[Inputs], file: StrPath, *, signed: bool = False
) -> None:
    """Calibrates a float model on the samples, and writes an 8-bit copy as standard ONNX.

    The copy has the shapes of the first sample, which all the others must have too.
    `signed` makes the tensors between layers int8, in place of uint8.
    """
    _native.require_onnx_name(Path(file))
    calibration = _native.Calibration(model._loaded())
    with Progress("quantising", operator.length_hint(samples)) as progress:
        for count, sample in enumerate(samples, 1):
            calibration.observe(_arranged(model, sample))
            progress.done = count
        calibration.save(Path(file), signed)


def quantize_weights(source: StrPath, file: StrPath, *, bits: int = 4) -> None:
    """Copies a float ONNX file, with its large matrices in blocks of 4 or 8 bits.

    It needs no samples, and open dimensions stay open. ONNX Runtime runs the copy too.
    """
    _native.require_onnx_name(Path(file))
    _native.quantize_weights(Path(source), Path(file), bits)


def quantization_errors(quantized: Model, original: Model, inputs: Inputs) -> dict[str, float]:
    """For each tensor that a QDQ model rounds, and each output, the relative L2 error."""
    arrays = _arranged(original, inputs)
    return _native.quantization_errors(quantized._loaded(), original._loaded(), arrays)
