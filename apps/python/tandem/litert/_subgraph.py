"""One subgraph of an interpreter: its tensors' sizes and contents, and its compiled model."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tandem._error import Error
from tandem._stand_ins.runner import Runner
from tandem.litert._file import ModelFile, Shape, TensorRecord

Details = dict[str, Any]


class Subgraph:
    def __init__(
        self, file: ModelFile, number: int, settings: dict[str, Any], keeps_inputs: bool
    ) -> None:
        self.record = file.subgraphs[number]
        self.has_run = False
        self._file, self._number, self._settings = file, number, settings
        self._keeps_inputs = keeps_inputs
        self._has_variable_tensors = any(tensor.is_variable for tensor in self.record.tensors)
        self._has_state = self._has_variable_tensors or bool(self.record.resources)

        # Tandem reaches any subgraph but the first through a signature.
        self._inputs, self._outputs = self.record.inputs, self.record.outputs
        self._names = dict(enumerate(self.record.unique_names()))
        for name, signature in file.signatures.items():
            if number != 0 and signature.subgraph == number:
                self._settings = settings | {"signature": name}
                self._inputs = tuple(signature.inputs.values())
                self._outputs = tuple(signature.outputs.values())
                self._names |= {index: name for name, index in signature.inputs.items()}
                break

        self._shapes = {index: self.record.tensors[index].shape for index in self._inputs}
        self._is_allocated = False
        self._runner: Runner | None = None
        self._forced_shapes: dict[int, Shape] = {}
        self._inner_runners: dict[int, Runner] = {}
        self._input_values: dict[int, NDArray[Any]] = {}
        self._output_values: dict[int, NDArray[Any]] = {}
        self._last_inputs: dict[int, NDArray[Any]] = {}

    def tensor(self, index: int) -> TensorRecord:
        if not 0 <= index < len(self.record.tensors):
            raise ValueError(
                f"there is no tensor {index}; the last is {len(self.record.tensors) - 1}"
            )
        return self.record.tensors[index]

    def details(self, index: int) -> Details:
        tensor = self.tensor(index)
        if index in self._outputs and self._is_allocated:
            self._find_output_shapes()
        shape = self._shapes.get(index, tensor.shape)
        if index in self._output_values and index not in self._shapes:
            shape = self._output_values[index].shape
        is_uniform = tensor.scales.size == tensor.zero_points.size == 1
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(
                tensor.shape_signature if -1 in tensor.shape_signature else shape, np.int32
            ),
            "dtype": tensor.dtype,
            "quantization": (
                (float(tensor.scales[0]), int(tensor.zero_points[0])) if is_uniform else (0.0, 0)
            ),
            "quantization_parameters": {
                "scales": tensor.scales.copy(),
                "zero_points": tensor.zero_points.copy(),
                "quantized_dimension": tensor.quantized_dimension,
                "block_size": 0,
            },
            "sparsity_parameters": copy.deepcopy(tensor.sparsity),
        }

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        tensor = self.tensor(index)
        if index not in self._shapes:
            raise ValueError(f"tensor '{tensor.name}' is not an input, and cannot be resized")
        if min(shape, default=0) < 0 or (strict and not tensor.allows(shape)):
            raise RuntimeError(
                f"input '{tensor.name}' of {list(tensor.shape_signature)} cannot be {list(shape)}"
            )
        self._is_allocated &= shape == self._shapes[index]
        self._shapes[index] = shape

    def allocate(self) -> None:
        if self._is_allocated:
            return
        forced = {i: shape for i, shape in self._shapes.items() if not self.tensor(i).allows(shape)}
        if self._runner is None or forced != self._forced_shapes:
            self._require_no_resources("resizing a fixed dimension")
            self._runner = self._load(forced, self._has_state)
            self._forced_shapes, self._inner_runners = forced, {}
        else:
            self.reset_variables()  # As LiteRT does whenever it lays its memory out again.
        self._input_values = {
            index: np.zeros(shape, self.tensor(index).dtype)
            for index, shape in self._shapes.items()
        }
        self._output_values, self._last_inputs = {}, {}
        self._is_allocated = True

    def set(self, index: int, value: ArrayLike) -> None:
        name = self.tensor(index).name
        if index not in self._shapes:
            raise ValueError(f"tensor '{name}' is not an input, and Tandem can set only those")
        array, buffer = np.asarray(value), self.view(index)
        if (array.dtype.newbyteorder("="), array.shape) != (buffer.dtype, buffer.shape):
            raise ValueError(
                f"input '{name}' must be {buffer.dtype} {list(buffer.shape)}, "
                f"but is {array.dtype} {list(array.shape)}"
            )
        buffer[...] = array

    def view(self, index: int) -> NDArray[Any]:
        tensor = self.tensor(index)
        if tensor.data.stop and not tensor.is_variable and index not in self._shapes:
            return self._file.constant(tensor)
        if not self._is_allocated:
            raise ValueError(f"tensor '{tensor.name}' has no memory; call allocate_tensors() first")
        if index in self._input_values:
            return self._input_values[index].view()
        if index not in self._outputs:
            return self._inner_value(index)
        self._find_output_shapes()
        return self._output_values[index].view()

    def invoke(self) -> None:
        if not self._is_allocated or self._runner is None:
            raise RuntimeError("the model is not ready; call allocate_tensors() first")
        results = self._runner.run([self._input_values[index] for index in self._inputs])
        self._output_values = dict(zip(self._outputs, results, strict=True))
        self._last_inputs = self._input_values
        if self._keeps_inputs:
            self._last_inputs = {index: array.copy() for index, array in self._last_inputs.items()}
        self.has_run = True

    def reset_variables(self) -> None:
        """LiteRT resets the variable tensors of recurrent layers, but no resource variable."""
        if self._runner and self._has_variable_tensors:
            self._require_no_resources("resetting the recurrent layers")
            self._runner.reset()

    def _require_no_resources(self, action: str) -> None:
        if self.record.resources and self.has_run:
            raise Error(f"{action} would lose the model's resource variables; load it again")

    def _load(self, forced: dict[int, Shape], keeps_state: bool, **cut: list[str]) -> Runner:
        shapes = {self._names[index]: shape for index, shape in self._shapes.items()}
        settings = self._settings | cut if cut else self._settings | {"shapes": shapes}
        return Runner(self._file.with_shapes(self._number, forced), keeps_state, settings)

    def _find_output_shapes(self) -> None:
        """Files often record the wrong ones, so this takes a run, which changes no state."""
        if self._output_values or self._runner is None:
            return
        arrays = [self._input_values[index] for index in self._inputs]
        try:
            shapes = [result.shape for result in self._runner.run(arrays, moves_on=False)]
        except Error:  # The inputs are not set yet, and a model need not take zeros.
            shapes = [self.tensor(index).shape for index in self._outputs]
        for index, shape in zip(self._outputs, shapes, strict=True):
            self._output_values[index] = np.zeros(shape, self.tensor(index).dtype)

    def _inner_value(self, index: int) -> NDArray[Any]:
        """Fused layers never store it, so a model that is cut there computes it again."""
        name = self._names[index]
        if self._has_state or not self._last_inputs:
            when = "in a model with state" if self._has_state else "before invoke()"
            raise ValueError(f"the inner tensor '{name}' cannot be read {when}")
        if index not in self._inner_runners:
            self._inner_runners[index] = self._load(self._forced_shapes, False, outputs=[name])
        runner = self._inner_runners[index]
        by_name = {self._names[i]: array for i, array in self._last_inputs.items()}
        return runner.run([by_name[port.name] for port in runner.inputs])[0]
