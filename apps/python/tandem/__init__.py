"""Runs one neural network across CPU and GPU at once. Start with `tandem.load`."""

from importlib.metadata import version as _version

from tandem._arrays import TensorInfo
from tandem._error import Error
from tandem._model import Model, load
from tandem._pictures import example_pictures, pictures_in
from tandem._plan import Candidate, Layer, Offer, Partition, Plan, Transfer
from tandem._runtime import Device, devices, set_log_level
from tandem._session import (
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    SessionOptions,
    get_available_providers,
)

__version__ = _version("tandem-runtime")

__all__ = [
    "Candidate",
    "Device",
    "Error",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Layer",
    "Model",
    "NodeArg",
    "Offer",
    "Partition",
    "Plan",
    "SessionOptions",
    "TensorInfo",
    "Transfer",
    "devices",
    "example_pictures",
    "get_available_providers",
    "load",
    "pictures_in",
    "set_log_level",
]
