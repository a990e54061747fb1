"""OrtValue, and the descriptions of where one lies. For Tandem that is always host memory."""

from __future__ import annotations

import ctypes
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tandem._arrays import from_dlpack
from tandem._session import type_name

if TYPE_CHECKING:
    from typing_extensions import Self

ElementType = DTypeLike | int
"""A number is one of ONNX's."""

ONNX_NUMBERS: dict[np.dtype[Any], int] = {
    np.dtype(name): number
    for name, number in {
        **{"float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7},
        **{"bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13},
    }.items()
}


def dtype_of(element_type: ElementType) -> np.dtype[Any]:
    for dtype, number in ONNX_NUMBERS.items():
        if element_type == (number if isinstance(element_type, int) else dtype):
            return dtype
    raise RuntimeError(f"Tandem has no tensors with the element type {element_type}")


def require_host(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(
            f"a tensor cannot lie on '{device_type}'; give Tandem host memory, which it copies to "
            "the devices that need it"
        )


def array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> NDArray[Any]:
    """The caller owns the memory."""
    dtype = dtype_of(element_type)
    if not math.prod(shape):
        return np.empty(shape, dtype)
    if not address:
        raise RuntimeError("a tensor's address must not be 0")
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory))


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """Has no effect, since Tandem plans its own memory."""

    def __init__(self, *settings: object) -> None:
        pass


class OrtDevice:
    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        require_host(ort_device_name)
        return cls()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return 0


class OrtValue:
    """A dense tensor. It shares the memory of the array that it was made from, if that is dense."""

    def __init__(self, array: NDArray[Any]) -> None:
        if not isinstance(array, np.ndarray):
            raise RuntimeError(
                f"an OrtValue is made from a NumPy array, not {type(array).__name__}"
            )
        self._array = np.asarray(array, dtype_of(array.dtype.newbyteorder("=")), order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        require_host(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"an array of {data.dtype} cannot be read as {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        require_host(memory_info.name if memory_info else device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: object, /) -> Self:
        return cls(from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        return self._array.view()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"the content must be an array or OrtValue, not {type(data).__name__}")
        array = np.asarray(data)
        if (array.dtype, array.size) != (self._array.dtype, self._array.size):
            raise RuntimeError(
                f"{array.size} elements of {array.dtype} cannot replace "
                f"{self._array.size} of {self._array.dtype}"
            )
        self._array[...] = array.reshape(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        return ONNX_NUMBERS[self._array.dtype]

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **request: Any) -> object:  # noqa: ANN401
        return self._array.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
