"""The state that one call of a model hands to the next."""

from __future__ import annotations

import json
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from tandem._arrays import TensorInfo, arrange, as_array, unpack
from tandem._error import Error
from tandem._runtime import require_own_process
from tandem.lib import _native

if TYPE_CHECKING:
    from typing_extensions import Self


def count_of(name: str, number: int) -> int:
    if not 0 <= operator.index(number) < 2**63:
        raise Error(f"{name} must be a count from 0 up, but is {number}")
    return operator.index(number)


class Context:
    """One stream of calls to a model, from `Model.context`. It is for one thread at a time."""

    __module__ = "tandem"

    def __init__(
        self,
        native: _native.Context,
        inputs: tuple[TensorInfo, ...],
        outputs: tuple[TensorInfo, ...],
    ) -> None:
        self._native = native
        names = json.loads(native.port_names())
        self._inputs = tuple(port for port in inputs if port.name in names["inputs"])
        self._outputs = tuple(port for port in outputs if port.name in names["outputs"])

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:  # noqa: ANN401
        """Calls the model and moves the state on. A call that raises leaves it as it was."""
        require_own_process()
        return unpack(self._native.run(arrange(self._inputs, arrays, named)))

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """The same, with inputs and outputs by name."""
        require_own_process()
        tensors = self._native.run(arrange(self._inputs, (), inputs))
        return {port.name: as_array(t) for port, t in zip(self._outputs, tensors, strict=True)}

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The model's, without the paired ones."""
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def length(self) -> int:
        """How many positions its key-value caches hold. It is 0 if there are none."""
        return self._native.length()

    def reset(self) -> None:
        """Starts another stream."""
        self._native.reset()

    def truncate(self, length: int) -> None:
        """Keeps only the first positions. All of the state must be key-value caches."""
        self._native.truncate(count_of("length", length))

    def copy(self) -> Self:
        """A context with the same state, which then goes its own way."""
        return type(self)(self._native.copy(), self._inputs, self._outputs)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        raise Error("a context cannot be pickled; pickle its model, and make a context there")
