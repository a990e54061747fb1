"""What an ONNX file says about itself, beyond what running it needs.

The numbers are those of the fields in onnx.proto. The protobuf package would read all the weights.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tandem._session import NodeArg, type_name
from tandem._stand_ins.files import Content, mapped
from tandem.onnxruntime import _errors
from tandem.onnxruntime._values import dtype_of

NO_VERSION = 2**63 - 1
FIRST_IR_WITH_OVERRIDES = 4


class _Message:
    """One level of a protobuf message."""

    def __init__(self, content: Content, start: int, end: int) -> None:
        self._content, self._position, self._end = content, start, end
        self._numbers: dict[int, int] = {}
        self._spans: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        while self._position < end:
            field, kind = divmod(self._varint(), 8)
            if kind == 0:
                self._numbers[field] = self._varint()
                continue
            size = self._varint() if kind == 2 else {1: 8, 5: 4}.get(kind)
            if size is None or field == 0 or self._position + size > end:
                raise ValueError
            self._spans[field].append((self._position, self._position + size))
            self._position += size

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            if self._position >= self._end:
                break
            byte = self._content[self._position]
            self._position += 1
            number |= (byte & 127) << shift
            if byte < 128:
                return number - 2**64 * (number >= 2**63)
        raise ValueError

    def number(self, field: int, default: int = 0) -> int:
        return self._numbers.get(field, default)

    def text(self, field: int) -> str:
        start, end = (self._spans[field] or [(0, 0)])[-1]
        return self._content[start:end].decode(errors="backslashreplace")

    def all(self, field: int, *deeper: int) -> list["_Message"]:
        found = [_Message(self._content, *span) for span in self._spans[field]]
        return [inner for outer in found for inner in outer.all(*deeper)] if deeper else found


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class DeclaredPort:
    name: str
    element_type: int
    shape: list[int | str | None]
    denotations: list[str]
    has_rank: bool

    def node_arg(self) -> NodeArg:
        return NodeArg(self.name, type_name(dtype_of(self.element_type)), self.shape)


@dataclass(frozen=True)
class Outline:
    metadata: ModelMetadata
    inputs: list[DeclaredPort]
    outputs: list[DeclaredPort]
    overridable: list[DeclaredPort]
    """The weights that a run may replace."""


def _declared(value: _Message) -> DeclaredPort:
    axes = value.all(2, 1, 2, 1)
    return DeclaredPort(
        name=value.text(1),
        element_type=next((tensor.number(1) for tensor in value.all(2, 1)), 0),
        shape=[
            axis.number(1) if axis.number(1, -1) >= 0 else axis.text(2) or None for axis in axes
        ],
        denotations=[axis.text(3) for axis in axes],
        has_rank=bool(value.all(2, 1, 2)),
    )


def _outline(model: _Message, graph: _Message) -> Outline:
    metadata = ModelMetadata(
        producer_name=model.text(2),
        graph_name=graph.text(2),
        domain=model.text(4),
        description=model.text(6),
        graph_description=graph.text(10),
        version=model.number(5, NO_VERSION),
        custom_metadata_map={entry.text(1): entry.text(2) for entry in model.all(14)},
    )
    weights = {weight.text(8) for weight in graph.all(5) + graph.all(15, 1)}
    listed = [_declared(value) for value in graph.all(11)]
    allows_overrides = model.number(1) >= FIRST_IR_WITH_OVERRIDES
    return Outline(
        metadata,
        inputs=[port for port in listed if port.name not in weights],
        outputs=[_declared(value) for value in graph.all(12)],
        overridable=[port for port in listed if port.name in weights and allows_overrides],
    )


def read_outline(source: Path | bytes) -> Outline:
    name = "the model given as bytes" if isinstance(source, bytes) else source
    try:
        with mapped(source) as content:
            if content[4:8] == b"ORTM":
                raise _errors.NotImplemented(f"{name} is in the ORT format; give the ONNX file")
            model = _Message(content, 0, len(content))
            if not (graphs := model.all(7)):
                raise _errors.InvalidArgument(f"{name} holds no graph")
            return _outline(model, graphs[-1])
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _errors.NoSuchFile(f"{name} does not exist") from error
    except (ValueError, IsADirectoryError) as error:
        raise _errors.InvalidProtobuf(f"{name} is no ONNX file, or is damaged") from error
    except OSError as error:
        raise _errors.Fail(f"{name} cannot be read: {error.strerror}") from error


def has_external_data(source: Path | bytes) -> bool:
    with mapped(source) as content:
        model = _Message(content, 0, len(content))
        # The initialisers, and the tensors in the nodes' attributes.
        return any(tensor.number(14) for tensor in model.all(7, 5) + model.all(7, 1, 5, 5))
