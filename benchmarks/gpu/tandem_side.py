"""Tandem's side of the GPU benchmark, through its command line and run_timer.cpp."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.gpu.case import TOLERANCES, Case

PLUGINS = ["opencl", "vulkan"]
# As on a GPU without matrix units.
PORTABLE = {"opencl": "ptx=false", "vulkan": "matrices=false"}


class Side(NamedTuple):
    name: str
    plugin: str
    options: tuple[str, ...] = ()
    form: str = ""  # Of the network: "_int8" for the quantised one.


def files(case: Case, form: str = "") -> list[str]:
    return [str(case.file(f"{form}.onnx")), str(case.file(f"{form}.input_0.npy"))]


def quantise(tandem: Path, case: Case) -> None:
    """For the network's own input. The right output is that of `cpu`."""
    sample = np.load(case.file(".input_0.npy"))
    np.save(case.file("_int8.input_0.npy"), sample)
    with tempfile.TemporaryDirectory() as folder:
        pixels = ((sample[0].transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)
        header = f"P6 {pixels.shape[1]} {pixels.shape[0]} 255\n"
        Path(folder, "noise.ppm").write_bytes(header.encode() + pixels.tobytes())
        paths = [files(case)[0], folder, files(case, "_int8")[0]]
        on_cpu = ["--devices", "cpu", "--threads", "1", "--quiet"]
        scaling = ["--mean", "127.5", "--scale", "1/127.5"]
        subprocess.check_output([str(tandem), "quantize", *paths, *scaling, *on_cpu])
        run = [str(tandem), "run", *files(case, "_int8"), "--output-dir", folder]
        subprocess.check_output([*run, *on_cpu])
        np.save(case.file("_int8_expected.npy"), np.load(Path(folder, "output_0.npy")))


def tolerance(case: Case, side: Side) -> float:
    """After a float normalisation, two devices round to 8 bits independently of each other."""
    if side.form and b"LayerNormalization" in case.file(f"{side.form}.onnx").read_bytes():
        return 2 * case.error(np.load(case.file(f"{side.form}_expected.npy")))
    return TOLERANCES[case.precision]


class Timer:
    """A process that holds the networks of one side and one setting."""

    def __init__(self, tandem: Path, side: Side, precision: str) -> None:
        self.side = side
        self.numbers: dict[Case, int] = {}
        command = [str(tandem.with_name("run_timer")), side.plugin, precision, *side.options]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(self, *words: str | float | Path) -> float:
        assert self.process.stdin and self.process.stdout
        quoted = [
            json.dumps(str(w), ensure_ascii=False) if isinstance(w, Path) else w for w in words
        ]
        print(*quoted, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().strip() or "error: run_timer has ended"
        if answer.startswith("error"):
            raise RuntimeError(answer)
        return float(answer)

    def own_file(self, case: Case, suffix: str) -> Path:
        return case.file(f"_{case.precision}_{self.side.name.replace(' ', '_')}{suffix}")

    def load(self, case: Case) -> float:
        """Returns the error of the output."""
        output = self.own_file(case, ".npy")
        self.numbers[case] = int(self.ask("load", case.file(self.side.form), output))
        return case.error(np.load(output), f"{self.side.form}_expected.npy")

    def median_ms(self, case: Case, seconds: float) -> float:
        return self.ask("time", self.numbers[case], seconds)

    def write_profile(self, case: Case) -> None:
        self.ask("profile", self.numbers[case], self.own_file(case, ".txt"))

    def close(self) -> None:
        self.process.communicate()


def measure_loads(tandem: Path, case: Case) -> list[float]:
    """Seconds to the first result, planned over every device: with empty caches, the driver's
    included, and then again."""
    once = ["--precision", case.precision, "--quiet", "--json", "--warmup", "0", "--runs", "1"]
    with tempfile.TemporaryDirectory() as cache:
        names = ("TANDEM_CACHE_DIR", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH")
        environment = os.environ | dict.fromkeys(names, cache)
        command = [str(tandem), "bench", *files(case), *once]
        reports = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)]
    return [(report["load_ms"] + report["first_run_ms"]) / 1000 for report in reports]
