"""The tensors and signatures of a TFLite file, as its flatbuffer lists them.

A field is known by its position in its table, which core/formats/tflite/schema.fbs gives.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tandem._stand_ins.files import Content, mapped

Shape = tuple[int, ...]

# By their numbers. LiteRT shows a handle as an object, and widens integers of under 8 bits.
ELEMENT_TYPES: tuple[type[np.generic], ...] = (
    *(np.float32, np.float16, np.int32, np.uint8, np.int64, np.bytes_, np.bool_, np.int16),
    *(np.complex64, np.int8, np.float64, np.complex128, np.uint64, np.object_, np.object_),
    *(np.uint32, np.uint16, np.int8, np.uint16, np.int8, np.uint8),
)
INDEX_TYPES: tuple[type[np.generic], ...] = (np.int32, np.uint16, np.uint8)
VAR_HANDLE, ASSIGN_VARIABLE = 142, 144
SHAPE_FIELD, SHAPE_SIGNATURE_FIELD = 0, 7


class _Table:
    def __init__(self, content: Content, pointer: int) -> None:
        self._content = content
        self._start = self._follow(pointer)
        self._fields = self._start - self._read("i", self._start)

    def _read(self, code: str, position: int) -> int:
        if position < 0:
            raise struct.error("a table starts before the file")
        return int(struct.unpack_from("<" + code, self._content, position)[0])

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def place(self, field: int) -> int | None:
        entry = 4 + 2 * field
        offset = (
            self._read("H", self._fields + entry) if entry < self._read("H", self._fields) else 0
        )
        return self._start + offset if offset else None

    def number(self, field: int, code: str) -> int:
        place = self.place(field)
        return 0 if place is None else self._read(code, place)

    def span(self, field: int, item_size: int = 1) -> slice:
        """Where a list's items lie."""
        if (place := self.place(field)) is None:
            return slice(0, 0)
        first = self._follow(place) + 4
        end = first + self._read("I", first - 4) * item_size
        if end > len(self._content):
            raise struct.error("a list ends beyond the file")
        return slice(first, end)

    def array(self, field: int, kind: type[np.generic]) -> NDArray[Any]:
        return np.frombuffer(self._content[self.span(field, np.dtype(kind).itemsize)], kind)

    def integers(self, field: int) -> Shape:
        return tuple(self.array(field, np.int32).tolist())

    def text(self, field: int) -> str:
        return self._content[self.span(field)].decode(errors="backslashreplace")

    def table(self, field: int) -> "_Table | None":
        place = self.place(field)
        return None if place is None else _Table(self._content, place)

    def tables(self, field: int) -> list["_Table"]:
        span = self.span(field, 4)
        return [_Table(self._content, pointer) for pointer in range(span.start, span.stop, 4)]


@dataclass(frozen=True)
class TensorRecord:
    name: str
    dtype: type[np.generic]
    shape: Shape
    shape_signature: Shape
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int32]
    quantized_dimension: int
    sparsity: dict[str, Any]
    is_variable: bool
    data: slice
    """Where a constant lies in the file."""
    shape_pointers: list[int]
    """Where the file points to `shape` and `shape_signature`."""

    def allows(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape_signature) and all(
            wanted in (-1, size) for size, wanted in zip(shape, self.shape_signature, strict=True)
        )


@dataclass(frozen=True)
class SubgraphRecord:
    tensors: list[TensorRecord]
    inputs: Shape
    outputs: Shape
    resources: set[tuple[str, str]]
    """The container and the name of each resource variable that it uses."""
    assigns: bool

    def unique_names(self) -> list[str]:
        """Tandem's names for the tensors, since a file may repeat a name or leave it out."""
        names: dict[str, None] = {}
        for index, tensor in enumerate(self.tensors):
            name = tensor.name or f"tensor_{index}"
            while name in names:
                name += f" #{index}"
            names[name] = None
        return list(names)


@dataclass(frozen=True)
class SignatureRecord:
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


def _sparse_level(level: _Table) -> dict[str, Any]:
    if not level.number(0, "b"):
        return {"format": 0, "dense_size": level.number(1, "i")}
    lists = {}
    for key, field in (("array_segments", 2), ("array_indices", 4)):
        kind = INDEX_TYPES[level.number(field, "B") - 1]
        if values := level.table(field + 1):
            lists[key] = values.array(0, kind).astype(np.int32)
    return {"format": 1, **lists}


def _sparsity(table: _Table | None) -> dict[str, Any]:
    if table is None:
        return {}
    blocks = {"block_map": table.array(1, np.int32)} if table.place(1) else {}
    levels = [_sparse_level(level) for level in table.tables(2)]
    return {"traversal_order": table.array(0, np.int32), **blocks, "dim_metadata": levels}


def _tensor(table: _Table, buffers: list[_Table]) -> TensorRecord:
    kind = table.number(1, "B")
    grid = table.table(4)
    scales = grid.array(2, np.float32) if grid else np.zeros(0, np.float32)
    buffer = buffers[table.number(2, "I")] if table.number(2, "I") else None
    data = buffer.span(0) if buffer else slice(0, 0)
    if buffer and (offset := buffer.number(1, "Q")) > 1:
        data = slice(offset, offset + buffer.number(2, "Q"))
    return TensorRecord(
        name=table.text(3),
        dtype=ELEMENT_TYPES[kind] if kind < len(ELEMENT_TYPES) else np.void,
        shape=table.integers(SHAPE_FIELD),
        shape_signature=table.integers(SHAPE_SIGNATURE_FIELD) or table.integers(SHAPE_FIELD),
        scales=scales,
        zero_points=(grid.array(3, np.int64) if grid and scales.size else scales).astype(np.int32),
        quantized_dimension=grid.number(6, "i") if grid and scales.size else 0,
        sparsity=_sparsity(table.table(6)),
        is_variable=bool(table.number(5, "B")),
        data=data,
        shape_pointers=list(filter(None, map(table.place, (SHAPE_FIELD, SHAPE_SIGNATURE_FIELD)))),
    )


def _subgraph(table: _Table, buffers: list[_Table], codes: list[int]) -> SubgraphRecord:
    operators = [(codes[operator.number(0, "I")], operator) for operator in table.tables(3)]
    handles = [operator.table(4) for code, operator in operators if code == VAR_HANDLE]
    record = SubgraphRecord(
        tensors=[_tensor(tensor, buffers) for tensor in table.tables(0)],
        inputs=table.integers(1),
        outputs=table.integers(2),
        resources={(handle.text(0), handle.text(1)) if handle else ("", "") for handle in handles},
        assigns=any(code == ASSIGN_VARIABLE for code, _ in operators),
    )
    if not all(0 <= index < len(record.tensors) for index in record.inputs + record.outputs):
        raise IndexError
    return record


def _signature(table: _Table, subgraphs: list[SubgraphRecord]) -> SignatureRecord:
    inputs, outputs = ({end.text(0): end.number(1, "I") for end in table.tables(i)} for i in (0, 1))
    record = SignatureRecord(table.number(4, "I"), inputs, outputs)
    if max([0, *inputs.values(), *outputs.values()]) >= len(subgraphs[record.subgraph].tensors):
        raise IndexError
    return record


class ModelFile:
    def __init__(self, source: Path | bytes) -> None:
        self.source = source
        name = "the model given as bytes" if isinstance(source, bytes) else source
        try:
            with mapped(source) as content:
                if content[4:8] != b"TFL3":
                    raise ValueError(f"{name} is not a TFLite file")
                self._read(_Table(content, 0))
        except OSError as error:
            raise ValueError(f"{name} cannot be read: {error.strerror}") from error
        except (struct.error, IndexError) as error:
            raise ValueError(f"{name} is damaged") from error

    def _read(self, root: _Table) -> None:
        codes = [max(code.number(0, "b"), code.number(3, "i")) for code in root.tables(1)]
        buffers = root.tables(4)
        self.subgraphs = [_subgraph(table, buffers, codes) for table in root.tables(2)]
        self.signatures = {
            table.text(2): _signature(table, self.subgraphs) for table in root.tables(7)
        }
        if not self.subgraphs:
            raise IndexError

    def constant(self, tensor: TensorRecord) -> NDArray[Any]:
        with mapped(self.source) as content:
            elements = np.frombuffer(content[tensor.data], tensor.dtype)
        if tensor.sparsity or elements.size != np.prod(tensor.shape):
            raise ValueError(f"tensor '{tensor.name}' is sparse or packed, and cannot be read")
        return elements.reshape(tensor.shape)

    def with_shapes(self, subgraph: int, shapes: Mapping[int, Shape]) -> Path | bytes:
        """LiteRT resizes even a fixed dimension, so Tandem gets a file that declares that size."""
        if not shapes:
            return self.source
        with mapped(self.source) as content:
            changed = bytearray(content)
        for index, shape in shapes.items():
            changed += bytes(-len(changed) % 4)
            for pointer in self.subgraphs[subgraph].tensors[index].shape_pointers:
                struct.pack_into("<I", changed, pointer, len(changed) - pointer)
            changed += struct.pack(f"<I{len(shape)}i", len(shape), *shape)
        return bytes(changed)
