"""All that is needed to load a model again, in this process or another."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tandem._error import Error, choose
from tandem._frames import Frames, native_frames
from tandem._runtime import read_config, require_own_process
from tandem.lib import _native


@dataclass(frozen=True)
class Description:
    model: Path | bytes
    weights: Path | None
    shapes: dict[str, list[int]]
    devices: list[str] | None
    pins: dict[str, str]
    precision: str | None
    goal: str | None
    threads: int | None
    plan: Path | None
    config: Path | None
    # These have defaults, since a pickle of an earlier release lacks them.
    dimensions: dict[str, tuple[int, int]] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    signature: str = ""
    frames: dict[str, Any] | None = None
    memory: dict[str, str] = field(default_factory=dict)
    adapt: bool | None = None
    max_error: float | None = None
    samples: list[list[NDArray[Any]]] = field(default_factory=list)

    def load(self) -> _native.LoadedModel:
        require_own_process()
        config = self._config()
        ranges = {name: _native.DimensionRange(*ends) for name, ends in self.dimensions.items()}
        options = _native.LoadOptions(ranges, self.inputs, self.outputs, self.signature)
        name = str(self.model) if isinstance(self.model, Path) and not self.file() else ""
        frames = native_frames(Frames(**self.frames), name) if self.frames else None
        settings = (self.weights, self.shapes, options, config, frames)
        if isinstance(self.model, Path):
            return _native.LoadedModel(self.model, *settings)
        # The runtime keeps the file open, and reads weights from it as devices need them.
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model given as bytes")
            file.write_bytes(self.model)
            return _native.LoadedModel(file, *settings)

    def file(self) -> Path | None:
        """None for bytes and for a built-in network."""
        model = self.model
        return None if isinstance(model, bytes) or _native.is_built_in(model) else model

    def stamp(self) -> tuple[int, int] | None:
        """Changes with the file, and costs nothing."""
        file = self.file()
        if file is None or not file.exists():
            return None
        status = file.stat()
        return status.st_size, status.st_mtime_ns

    def digest(self) -> str | None:
        """The same for a copy of the file on another machine."""
        file = self.file()
        if file is None or not file.is_file():
            return None
        import hashlib  # It loads OpenSSL, which takes 3.5 MiB.

        digest = hashlib.sha256()
        with file.open("rb") as content:
            while piece := content.read(1 << 20):
                digest.update(piece)
        return digest.hexdigest()

    def _config(self) -> _native.Config:
        config = read_config(self.config)
        config.pins += [_native.Pin(*pin) for pin in self.pins.items()]
        if self.devices is not None:
            if not self.devices:
                raise Error("devices is empty; leave it out to allow every device")
            config.devices = self.devices
        if self.precision is not None:
            config.precision = choose("precision", self.precision, _native.Precision.__members__)
        if self.goal is not None:
            config.goal = choose("goal", self.goal, _native.Goal.__members__)
        if self.threads is not None:
            if self.threads < 0:
                raise Error(f"threads must be 0 or more, but is {self.threads}")
            config.threads = self.threads
        if self.plan is not None:
            config.plan_file = self.plan
        for device, size in self.memory.items():
            config.limit_memory(device, size)
        if self.adapt is not None:
            config.adapt = self.adapt
        if self.max_error is not None:
            config.max_error = self.max_error
        if self.samples:
            self._give_samples(config)
        return config

    def _give_samples(self, config: _native.Config) -> None:
        """As .npy files, which the runtime reads in any type, byte order and layout."""
        with tempfile.TemporaryDirectory() as folder:
            files: list[list[Path]] = []
            for number, sample in enumerate(self.samples, 1):
                files.append([Path(folder, f"sample {number}.{i}.npy") for i in range(len(sample))])
                for file, array in zip(files[-1], sample, strict=True):
                    np.save(file, array)
            config.load_samples(files)
