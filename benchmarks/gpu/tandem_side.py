"""Tandem's side of the GPU benchmark, through its command line."""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.gpu.case import Case, Figures, fastest
from benchmarks.networks import NETWORKS, export

PLUGINS = ["opencl", "vulkan"]
# As on a GPU without matrix units.
PORTABLE = {"opencl": "opencl.ptx=false", "vulkan": "vulkan.matrices=false"}


def command(case: Case, verb: str, *options: str) -> list[str]:
    files = [str(case.file(".onnx")), str(case.file(".input_0.npy"))]
    return [str(case.tandem), verb, *files, "--precision", case.precision, "--quiet", *options]


def quantised(case: Case) -> Case:
    return replace(case, network=f"{case.network}_int8", precision="f32")


def quantise(case: Case) -> None:
    """For the network's own input. The right output is that of `cpu`."""
    target = quantised(case)
    sample = np.load(case.file(".input_0.npy"))
    np.save(target.file(".input_0.npy"), sample)
    with tempfile.TemporaryDirectory() as folder:
        pixels = ((sample[0].transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)
        header = f"P6 {pixels.shape[1]} {pixels.shape[0]} 255\n"
        Path(folder, "noise.ppm").write_bytes(header.encode() + pixels.tobytes())
        files = [str(case.file(".onnx")), folder, str(target.file(".onnx"))]
        scaling = ["--mean", "127.5", "--scale", "1/127.5", "--quiet"]
        subprocess.check_output([str(case.tandem), "quantize", *files, *scaling])
        subprocess.check_output(command(target, "run", "--devices", "cpu", "--output-dir", folder))
        np.save(target.file("_expected.npy"), np.load(Path(folder, "output_0.npy")))


def prepare(case: Case, exports: bool, portable: bool, int8: bool) -> None:
    """Writes the network and builds its kernels, which the cases can do side by side."""
    if exports:
        network = NETWORKS[case.network]
        export(network.create().cuda(), network.sample(case.batch).cuda(), case.file(".onnx"))
    if int8:
        quantise(case)
    for plugin in PLUGINS:
        runs = [command(case, "run")]
        runs += [command(case, "run", "--plugin-option", PORTABLE[plugin])] * portable
        runs += [command(quantised(case), "run")] * int8
        for run in runs:
            subprocess.check_output([*run, "--devices", plugin])


def measure(case: Case, plugin: str, *options: str) -> Figures:
    outputs = case.folder / "outputs"
    timing = ["--json", "--profile", "--seconds", str(case.seconds), "--output-dir", str(outputs)]
    figures: Figures = json.loads(
        subprocess.check_output(command(case, "bench", "--devices", plugin, *timing, *options))
    )
    return figures | {"error": case.error(np.load(outputs / "output_0.npy"))}


def measure_tuned(case: Case, effort: str) -> Figures:
    options = [f"opencl.tuner={effort}", f"opencl.tuner_file={case.folder / 'tuning.txt'}"]
    return measure(case, "opencl", *(f"--plugin-option={option}" for option in options))


def measure_portable(case: Case) -> Figures:
    return fastest([measure(case, p, "--plugin-option", PORTABLE[p]) for p in PLUGINS])


def measure_int8(case: Case) -> Figures:
    return fastest([measure(quantised(case), plugin) for plugin in PLUGINS])


def measure_loads(case: Case) -> Figures:
    """Seconds to the first result, planned over every device. Cold caches include the driver's."""
    figures = {}
    with tempfile.TemporaryDirectory() as cache:
        names = ("TANDEM_CACHE_DIR", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH")
        environment = os.environ | dict.fromkeys(names, cache)
        for state in ("cold", "warm"):
            once = command(case, "bench", "--json", "--warmup", "0", "--runs", "1")
            report = json.loads(subprocess.check_output(once, env=environment))
            figures[state] = (report["load_ms"] + report["first_run_ms"]) / 1000
    return figures
