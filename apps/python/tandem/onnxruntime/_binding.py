"""Inputs and outputs that are named once, for many runs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tandem.onnxruntime import _errors
from tandem.onnxruntime._options import RunOptions
from tandem.onnxruntime._values import ElementType, OrtValue, array_at, require_host

if TYPE_CHECKING:
    from tandem.onnxruntime._inference import InferenceSession


class IOBinding:
    """A run reads the bound inputs in place, and copies its results into the bound outputs."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, object] = {}
        self._destinations: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        ports = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        if all(port.name != name for port in ports):
            raise RuntimeError(f"the model has no input '{name}'")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_host(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, the result is in host memory, whatever device is named."""
        if buffer_ptr is None:
            self._destinations[name] = None
            self._results.pop(name, None)
            return
        if element_type is None or shape is None:
            raise ValueError(f"the buffer for '{name}' needs its element_type and shape")
        require_host(device_type)
        self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        for name in self._destinations.keys() - self._results.keys():
            raise RuntimeError(f"output '{name}' has no value before a run")
        return [self._results[name] for name in self._destinations]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for, since a run has ended when it returns."""

    synchronize_outputs = synchronize_inputs

    def _run(self, options: RunOptions | None) -> None:
        """As in ONNX Runtime, every failure here is a RuntimeError."""
        if not self._destinations:
            raise RuntimeError("no output is bound")
        try:
            results = self._session._run(list(self._destinations), self._inputs, options)
        except (ValueError, _errors.InvalidArgument, _errors.Fail) as error:
            raise RuntimeError(str(error)) from error
        for (name, destination), result in zip(self._destinations.items(), results, strict=True):
            if destination is None:
                self._results[name] = OrtValue(result)
                continue
            buffer = destination.numpy()
            if (buffer.dtype, buffer.shape) != (result.dtype, result.shape):
                raise RuntimeError(
                    f"output '{name}' is {result.dtype} {result.shape}, "
                    f"but its buffer is {buffer.dtype} {buffer.shape}"
                )
            buffer[...] = result
