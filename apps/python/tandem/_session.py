"""The part of ONNX Runtime's interface that a typical script uses."""

import enum
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tandem._arrays import TensorInfo
from tandem._error import choose
from tandem._model import load
from tandem._runtime import StrPath, devices

CPU_PROVIDER = "CPUExecutionProvider"
Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


@dataclass(slots=True)
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The others never change a result."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def type_name(dtype: np.dtype[Any]) -> str:
    element = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return f"tensor({element})"


def node_arg(port: TensorInfo) -> NodeArg:
    return NodeArg(port.name, type_name(port.dtype), list(port.shape))


def accelerators() -> list[str]:
    return [found.name for found in devices() if found.kind != "cpu" and not found.only_when_named]


def get_available_providers() -> list[str]:
    """Tandem's names for the GPUs and accelerators, then the CPU's provider."""
    return [*accelerators(), CPU_PROVIDER]


def devices_for(providers: Sequence[Provider]) -> list[str]:
    """Any provider of ONNX Runtime's but the CPU's stands for the accelerators that are here."""
    names: list[str] = []
    find_accelerators = functools.cache(accelerators)
    for provider in providers:
        name = provider if isinstance(provider, str) else provider[0]
        if not isinstance(provider, str) and provider[1]:
            warnings.warn(f"Tandem ignores the options of {name}", stacklevel=3)
        if name == CPU_PROVIDER:
            names.append("cpu")
        elif not name.endswith("ExecutionProvider"):
            names.append(name)
        elif found := find_accelerators():
            names += found
        else:
            warnings.warn(f"Tandem found no GPU for {name}, and goes on without", stacklevel=3)
    # ONNX Runtime always has the CPU behind the listed providers.
    return list(dict.fromkeys([*names, "cpu"]))


class InferenceSession:
    """Takes the place of onnxruntime.InferenceSession. `model` is the tandem.Model behind it."""

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if provider_options and any(provider_options):
            warnings.warn("Tandem ignores provider_options", stacklevel=2)
        self._devices = devices_for(providers) if providers else None
        self.model = load(
            path_or_bytes,
            devices=[*self._devices, "reference"] if self._devices else None,
            threads=sess_options.intra_op_num_threads if sess_options else None,
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: None = None,
    ) -> list[NDArray[Any]]:
        outputs = self.model.run(input_feed)
        names = output_names or [port.name for port in self.model.outputs]
        return [choose("an output's name", name, outputs) for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(port) for port in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(port) for port in self.model.outputs]

    def get_providers(self) -> list[str]:
        """Those that the planner could choose from."""
        names = self._devices or get_available_providers()
        return [CPU_PROVIDER if name == "cpu" else name for name in names]
