"""From a caller's arguments to the dense arrays that a model reads, and back from its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tandem._error import Error
from tandem.lib import _native


@dataclass(frozen=True)
class TensorInfo:
    """An input or output."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]
    """An open dimension is its name in the file, or None."""
    scale: float
    """A quantised element q stands for (q - zero_point) * scale. Others have a scale of 0."""
    zero_point: int


def read_ports(entries: list[dict[str, Any]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(
            entry["name"],
            np.dtype("float32" if entry["type"] == "bfloat16" else entry["type"]),
            tuple(entry["shape"]),
            entry["scale"],
            entry["zero_point"],
        )
        for entry in entries
    )


@dataclass(frozen=True)
class _Capsule:
    """NumPy takes only an object that hands out DLPack's capsule, and not the capsule itself."""

    capsule: object

    def __dlpack__(self, **request: object) -> Any:  # noqa: ANN401
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # The CPU. NumPy checks the capsule's own device.


def _is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule"


def from_dlpack(value: Any) -> NDArray[Any]:  # noqa: ANN401
    """Shares the tensor's memory."""
    return np.from_dlpack(_Capsule(value) if _is_capsule(value) else value)


def _any_array(value: ArrayLike) -> NDArray[Any]:
    """`__array__` comes first, since some libraries copy from a GPU only through that."""
    if not hasattr(value, "__array__") and (hasattr(value, "__dlpack__") or _is_capsule(value)):
        return from_dlpack(value)
    return np.asarray(value)


def dense_array(value: ArrayLike, port: TensorInfo) -> NDArray[Any]:
    """Copies only an array that is strided, misaligned or of the other byte order."""
    try:
        array = _any_array(value)
        # Python's own numbers have no width, so they take the input's.
        if type(value) in (list, tuple, int, float) and (
            array.dtype.kind in ("biuf" if port.dtype.kind == "f" else "iu")
            and port.dtype.kind != "b"
        ):
            array = np.array(array.tolist(), port.dtype)
    except (ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise Error(f"input '{port.name}' is not an array of {port.dtype}: {error}") from error
    if array.dtype != port.dtype and array.dtype.newbyteorder() != port.dtype:
        raise Error(
            f"input '{port.name}' must be {port.dtype}, but is {array.dtype}; "
            f"convert it with .astype('{port.dtype}')"
        )
    if array.dtype.isnative and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, port.dtype, order="C")


def _first_few(texts: list[str]) -> str:
    return ", ".join(texts if len(texts) <= 5 else [*texts[:4], f"and {len(texts) - 4} more"])


def arrange(
    ports: Sequence[TensorInfo], arrays: Sequence[ArrayLike], named: Mapping[str, ArrayLike]
) -> list[NDArray[Any]]:
    """The first inputs come by position, and the rest by name."""
    rest = [port.name for port in ports[len(arrays) :]]
    if len(arrays) > len(ports) or named.keys() != set(rest):
        given = [f"{len(arrays)} by position"] if arrays or not named else []
        # Among many inputs, the ones that matter are hard to spot.
        missing = [repr(name) for name in rest if name not in named] if len(ports) > 5 else []
        raise Error(
            f"the model's inputs are {_first_few([repr(port.name) for port in ports]) or 'none'}, "
            f"but it was given {_first_few(given + [repr(name) for name in named])}"
            + (f"; it lacks {_first_few(missing)}" if missing else "")
        )
    values = [*arrays, *(named[name] for name in rest)]
    return [dense_array(value, port) for value, port in zip(values, ports, strict=True)]


def as_array(tensor: _native.Tensor) -> NDArray[Any]:
    """The array keeps the tensor's memory alive."""
    return np.ndarray(tensor.shape, tensor.type, buffer=memoryview(tensor))


def unpack(tensors: list[_native.Tensor]) -> NDArray[Any] | tuple[NDArray[Any], ...]:
    return as_array(tensors[0]) if len(tensors) == 1 else tuple(map(as_array, tensors))
