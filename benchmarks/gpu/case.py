"""One network at one batch size and precision, and its files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

TOLERANCES = {"f32": 1e-4, "f16": 1e-2}


@dataclass(frozen=True)
class Case:
    folder: Path
    network: str
    batch: int
    precision: str

    def __str__(self) -> str:
        return f"{self.network}, {self.precision}, batch {self.batch}"

    def file(self, suffix: str) -> Path:
        """The precisions of one batch size share these."""
        return self.folder / f"{self.network}_{self.batch}{suffix}"

    def error(self, output: NDArray[np.float32], answer: str = "_expected.npy") -> float:
        expected = np.load(self.file(answer))
        return float(np.linalg.norm(output - expected) / np.linalg.norm(expected))
