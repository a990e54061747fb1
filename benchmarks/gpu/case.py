"""One network at one batch size and precision, and its files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Figures = dict[str, Any]


@dataclass(frozen=True)
class Case:
    tandem: Path
    folder: Path
    network: str
    batch: int
    precision: str
    seconds: float = 0.5  # For which each side is timed.

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.network}_{self.batch}{suffix}"

    def record(self, side: str, figures: Figures) -> Figures:
        self.file(f"_{self.precision}_{side}.json").write_text(json.dumps(figures, indent=1))
        return figures

    def error(self, output: NDArray[np.float32]) -> float:
        expected = np.load(self.file("_expected.npy"))
        return float(np.linalg.norm(output - expected) / np.linalg.norm(expected))


def fastest(runs: list[Figures]) -> Figures:
    """With the largest error of them all."""
    best = min(runs, key=lambda figures: figures["median_ms"])
    return best | {"error": float(np.max([figures["error"] for figures in runs]))}
