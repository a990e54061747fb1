"""Runs one neural network across CPU and GPU at once. Start with `tandem.load`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from tandem._arrays import TensorInfo
from tandem._context import Context
from tandem._error import Error
from tandem._frames import FrameMapping, Frames
from tandem._model import Model, load
from tandem._pictures import example_pictures, pictures_in
from tandem._plan import (
    Accuracy,
    Candidate,
    Layer,
    Offer,
    Partition,
    Plan,
    PrecisionOption,
    Sharing,
    SmallInputs,
    Transfer,
)
from tandem._runtime import Device, devices, set_log_level
from tandem._session import (
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    SessionOptions,
    get_available_providers,
)
from tandem._tools import (
    LayerVerdict,
    StepProfile,
    Verdict,
    profile,
    quantization_errors,
    quantize,
    quantize_weights,
    verify,
)

if _TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> object:
        """These take long to import, so that waits until they are named."""
        if name == "__version__":
            return _import_module("importlib.metadata").version("tandem-runtime")
        if name in ("litert", "onnxruntime"):
            return _import_module(f"tandem.{name}")
        raise AttributeError(f"module 'tandem' has no attribute '{name}'")


__all__ = [
    "Accuracy",
    "Candidate",
    "Context",
    "Device",
    "Error",
    "FrameMapping",
    "Frames",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Layer",
    "LayerVerdict",
    "Model",
    "NodeArg",
    "Offer",
    "Partition",
    "Plan",
    "PrecisionOption",
    "SessionOptions",
    "Sharing",
    "SmallInputs",
    "StepProfile",
    "TensorInfo",
    "Transfer",
    "Verdict",
    "devices",
    "example_pictures",
    "get_available_providers",
    "load",
    "pictures_in",
    "profile",
    "quantization_errors",
    "quantize",
    "quantize_weights",
    "set_log_level",
    "verify",
]
