"""Finding pictures, and the steps that make an input of one."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tandem._error import Error
from tandem._runtime import StrPath
from tandem.lib import _native


def pictures_in(folder: StrPath) -> list[Path]:
    """The pictures that `tandem run` would read from a folder, in its order."""
    return _native.pictures_in(Path(folder))


def example_pictures() -> list[Path]:
    """One picture of each class of the built-in network "lenet5"."""
    return pictures_in(_native.example_folder() / "samples")


def for_each_channel(role: str, given: float | Sequence[float]) -> list[float]:
    values = [float(value) for value in np.ravel(given)]
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise Error(f"{role} must be one finite number or three, but is {given!r}")
    return values * (3 // len(values))
