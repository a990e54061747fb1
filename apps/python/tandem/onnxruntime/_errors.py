"""ONNX Runtime's exceptions. As there, each comes straight from Exception."""

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Exception):
    """Any failure that no other class describes."""


class InvalidArgument(Exception):
    """A wrong name, type, shape or index."""


class InvalidProtobuf(Exception):
    """The file is damaged, or is not ONNX."""


class NoSuchFile(Exception):
    """The model's file is missing."""


class NotImplemented(Exception):
    """Tandem lacks an operator or a type, or cannot follow a setting."""


# The rest are never raised, but programs name them in `except`.
class DeviceReset(Exception): ...


class EngineError(Exception): ...


class EPFail(Exception): ...


class InvalidGraph(Exception): ...


class ModelLoadCanceled(Exception): ...


class ModelLoaded(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NoModel(Exception): ...


class NotFound(Exception): ...


class RuntimeException(Exception): ...
