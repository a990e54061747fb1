"""The exception, and the check of a word from a fixed set."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


class Error(RuntimeError):
    """Its message names the file, layer, input or device, and the cause."""

    __module__ = "tandem"


def choose(role: str, word: str, choices: Mapping[str, T]) -> T:
    if word not in choices:
        raise Error(f"{role} must be one of {', '.join(choices)}, but is {word!r}")
    return choices[word]
