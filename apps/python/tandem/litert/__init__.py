"""Stands in for LiteRT's `interpreter` module. `install` makes a program's import give it."""

from tandem._runtime import StrPath as _StrPath
from tandem._stand_ins import installing as _installing
from tandem.litert._interpreter import (
    Delegate,
    Interpreter,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)


def install(config: _StrPath | None = None) -> None:
    """Serves `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`, to children too.

    Args:
        config: A TOML file for every interpreter.
    """
    _installing.install("litert", config)


__all__ = [
    "Delegate",
    "Interpreter",
    "OpResolverType",
    "SignatureRunner",
    "install",
    "load_delegate",
]
