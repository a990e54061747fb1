"""Interpreter, SignatureRunner and delegates."""

import enum
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tandem._error import Error
from tandem._runtime import StrPath
from tandem._stand_ins.installing import config_file
from tandem.litert._file import ModelFile
from tandem.litert._subgraph import Details, Subgraph

# Those that only speed up LiteRT's own operators, by a part of their libraries' names.
DELEGATES_FOR_SPEED = ("armnn", "gpu", "xnnpack")


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _DelegateError(ValueError, OSError):
    """LiteRT raises one or the other, by whether the library or the device is missing."""


@dataclass(frozen=True)
class Delegate:
    """Has no effect, since Tandem uses every device that helps."""

    library: str
    options: Mapping[str, object] | None = None


def load_delegate(library: StrPath, options: Mapping[str, object] | None = None) -> Delegate:
    """Refuses one for other hardware, so that a program goes on with its model for the CPU."""
    if not any(part in Path(library).name.lower() for part in DELEGATES_FOR_SPEED):
        raise _DelegateError(
            f"Tandem cannot load the delegate {library}; its hardware needs a plugin"
        )
    return Delegate(str(library), options)


class Interpreter:
    """Takes the place of LiteRT's Interpreter. It is for one thread at a time."""

    def __init__(
        self,
        model_path: StrPath | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise ValueError("give either model_path or model_content")
        if not isinstance(experimental_op_resolver_type, OpResolverType):
            raise ValueError(f"{experimental_op_resolver_type!r} is not an OpResolverType")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError(f"num_threads must be 1 or more, but is {num_threads!r}")
        for delegate in experimental_delegates or ():
            if not isinstance(delegate, Delegate):
                raise ValueError(f"{delegate!r} is not from Tandem's load_delegate")
        source = Path(model_path).absolute() if model_path else bytes(model_content or b"")
        self._file = ModelFile(source)
        settings = {"threads": num_threads, "config": config_file()}
        self._subgraphs = [
            Subgraph(self._file, number, settings, experimental_preserve_all_tensors)
            for number in range(len(self._file.subgraphs))
        ]
        self._main = self._subgraphs[0]

    def allocate_tensors(self) -> None:
        """The first call compiles the model."""
        self._main.allocate()

    def invoke(self) -> None:
        self._invoke(self._main)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(operator.index(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        return self._subgraph(subgraph_index).view(operator.index(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """Its result gives a view, which is good until the next `invoke` or `allocate_tensors`."""
        return lambda: self._main.view(operator.index(tensor_index))

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"a shape is a list of sizes, but is {tensor_size!r}")
        self._main.resize(operator.index(input_index), tuple(shape.tolist()), strict)

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.record.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.record.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(index) for index in range(len(subgraph.record.tensors))]

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            name: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for name, signature in self._file.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        if signature_key is None and len(self._file.signatures) == 1:
            (signature_key,) = self._file.signatures
        return SignatureRunner(self, signature_key)

    def _subgraph(self, number: int) -> Subgraph:
        if not 0 <= number < len(self._subgraphs):
            raise ValueError(
                f"there is no subgraph {number}; the last is {len(self._subgraphs) - 1}"
            )
        return self._subgraphs[number]

    def _invoke(self, subgraph: Subgraph) -> None:
        own = subgraph.record
        for other in self._subgraphs if own.resources else ():
            shared = own.resources & other.record.resources if other is not subgraph else None
            if shared and other.has_run and other.record.assigns:
                raise Error(
                    f"another signature has assigned the variable '{min(shared)[1]}'; "
                    "Tandem does not share variables between signatures"
                )
        subgraph.invoke()


class SignatureRunner:
    """Calls one function of a model, with arrays by name. It resizes the inputs by itself."""

    def __init__(self, interpreter: Interpreter, signature_key: str | None) -> None:
        signatures = interpreter._file.signatures
        if signature_key not in signatures:
            known = ", ".join(signatures) or "none"
            raise ValueError(f"the model has no signature {signature_key!r}; it has {known}")
        signature = signatures[signature_key]
        self._interpreter = interpreter
        self._subgraph = interpreter._subgraph(signature.subgraph)
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {list(self._inputs)}, but got {list(inputs)}")
        for name, value in inputs.items():
            self._subgraph.resize(self._inputs[name], np.shape(value), strict=False)
        self._subgraph.allocate()
        for name, value in inputs.items():
            self._subgraph.set(self._inputs[name], value)
        self._interpreter._invoke(self._subgraph)
        return {name: self._subgraph.view(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}
