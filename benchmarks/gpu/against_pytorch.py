"""Times the GPU plugins against PyTorch with cuDNN on one NVIDIA GPU.

Run it as `python3 -m benchmarks.gpu.against_pytorch`; docs/benchmarks.md has the method. It exits
with 1 if an output is wrong.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Barrier, Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.gpu.bounds import Work, bound_ms, count_work
from benchmarks.networks import NETWORKS, TUNED_ON, export
from benchmarks.summary import Speed, headline

TOLERANCES = {"f32": 1e-4, "f16": 1e-2}
DTYPES = {"f32": torch.float32, "f16": torch.float16}
PLUGINS = ["opencl", "vulkan"]
# As on a GPU without matrix units.
PORTABLE = {"opencl": "opencl.ptx=false", "vulkan": "vulkan.matrices=false"}
SECONDS = 0.5

Network = Callable[[torch.Tensor], torch.Tensor]
Figures = dict[str, Any]


@dataclass(frozen=True)
class Case:
    tandem: Path
    folder: Path
    network: str
    batch: int
    precision: str

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.network}_{self.batch}{suffix}"

    def record(self, side: str, figures: Figures) -> Figures:
        self.file(f"_{self.precision}_{side}.json").write_text(json.dumps(figures, indent=1))
        return figures

    def error(self, output: NDArray[np.float32]) -> float:
        expected = np.load(self.file("_expected.npy"))
        return float(np.linalg.norm(output - expected) / np.linalg.norm(expected))

    def command(self, verb: str, device: str) -> list[str]:
        files = [self.file(".onnx"), self.file(".input_0.npy")]
        settings = ["--devices", device, "--precision", self.precision]
        return [str(self.tandem), verb, *map(str, files), *settings]


def prepare(case: Case) -> None:
    """Writes the network, an input, its work, and the output in double precision."""
    network = NETWORKS[case.network]
    model, sample = network.create().cuda(), network.sample(case.batch).cuda()
    export(model, sample, case.file(".onnx"))
    case.file("_work.json").write_text(json.dumps(asdict(count_work(model, sample))))
    expected = model.double()(sample.double() if sample.is_floating_point() else sample)
    np.save(case.file("_expected.npy"), expected.cpu().numpy())


class CapturedRun:
    """Upload, network and download as one CUDA graph, from pinned memory to pinned float32."""

    def __init__(self, case: Case, network: Network, layout: torch.memory_format) -> None:
        self.case, self.network, self.layout = case, network, layout
        self.input = torch.tensor(np.load(case.file(".input_0.npy"))).pin_memory()
        self.output = torch.empty(np.load(case.file("_expected.npy")).shape).pin_memory()
        self.stream = torch.cuda.Stream()
        with torch.cuda.stream(self.stream):
            for _ in range(2):
                self.enqueue()
        self.stream.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.enqueue()

    @torch.no_grad()
    def enqueue(self) -> None:
        x = self.input.to("cuda", non_blocking=True)
        if x.is_floating_point():
            x = x.to(DTYPES[self.case.precision], memory_format=self.layout)
        self.output.copy_(self.network(x).float(), non_blocking=True)

    def measure(self) -> Figures:
        times = []
        end = time.perf_counter() + SECONDS
        with torch.cuda.stream(self.stream):
            while (start := time.perf_counter()) < end:
                self.graph.replay()
                self.stream.synchronize()
                times.append(time.perf_counter() - start)
        error = self.case.error(self.output.numpy())
        return {"median_ms": 1000 * statistics.median(times), "error": error}


def measure_torch(case: Case, compiled: bool, gpu: Lock, everyone: Barrier) -> Figures:
    """Runs beside the other cases, so that they compile in parallel, but is timed alone."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    figures = {}
    try:
        network = NETWORKS[case.network]
        model = network.create().to("cuda", DTYPES[case.precision])
        layouts = [torch.contiguous_format] + [torch.channels_last] * (len(network.shape) == 3)
        models = [deepcopy(model).to(memory_format=layout) for layout in layouts]
        everyone.wait()
        with gpu:
            runs = [CapturedRun(case, *pair) for pair in zip(models, layouts, strict=True)]
            timed = [(run.measure(), run) for run in runs]
        best, faster = min(timed, key=lambda pair: pair[0]["median_ms"])
        figures["pytorch"] = case.record("pytorch", best)
        if compiled:
            everyone.wait()
            fused = CapturedRun(case, torch.compile(faster.network, fullgraph=True), faster.layout)
            everyone.wait()
            with gpu:
                figures["compiled"] = case.record("compiled", fused.measure())
    except BaseException:
        everyone.abort()
        raise
    return figures


def fill_caches(case: Case) -> None:
    """Builds Tandem's kernels, which the cases can do side by side."""
    for plugin in PLUGINS:
        subprocess.check_output(case.command("run", plugin))


def measure_tandem(case: Case, device: str, *options: str) -> Figures:
    outputs = case.folder / "outputs"
    command = [*case.command("bench", device), "--json", "--quiet", "--seconds", str(SECONDS)]
    figures: Figures = json.loads(
        subprocess.check_output([*command, "--output-dir", str(outputs), *options])
    )
    figures["error"] = case.error(np.load(outputs / "output_0.npy"))
    return figures


def fastest(runs: list[Figures]) -> Figures:
    """With the largest error of them all."""
    best = min(runs, key=lambda figures: figures["median_ms"])
    return best | {"error": max(figures["error"] for figures in runs)}


def measure_int8(case: Case) -> Figures:
    """The faster plugin, on the network quantised for its input. Its error is against `cpu`."""
    quantised = Case(case.tandem, case.folder, f"{case.network}_int8", case.batch, "f32")
    sample = np.load(case.file(".input_0.npy"))
    np.save(quantised.file(".input_0.npy"), sample)
    with tempfile.TemporaryDirectory() as folder:
        pixels = ((sample[0].transpose(1, 2, 0) + 1) * 127.5).astype(np.uint8)
        header = f"P6 {pixels.shape[1]} {pixels.shape[0]} 255\n"
        Path(folder, "noise.ppm").write_bytes(header.encode() + pixels.tobytes())
        files = [str(case.file(".onnx")), folder, str(quantised.file(".onnx"))]
        scaling = ["--mean", "127.5", "--scale", "1/127.5", "--quiet"]
        subprocess.check_output([str(case.tandem), "quantize", *files, *scaling])
        subprocess.check_output([*quantised.command("run", "cpu"), "--output-dir", folder])
        np.save(quantised.file("_expected.npy"), np.load(Path(folder, "output_0.npy")))
    return fastest([measure_tandem(quantised, plugin, "--profile") for plugin in PLUGINS])


def measure_start(case: Case) -> Figures:
    """Seconds to the first result: with Tandem's cache and the driver's empty, then again."""
    figures = {}
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "TANDEM_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        for state in ("cold", "warm"):
            start = time.perf_counter()
            subprocess.check_output(case.command("run", "opencl"), env=environment)
            figures[state] = time.perf_counter() - start
    return figures


def print_tables(results: dict[Case, Figures]) -> None:
    """Speed sets the faster of Tandem's untuned plugins against the faster form of PyTorch."""
    measured = next(iter(results.values()))
    peers: list[str] = [side for side in ("pytorch", "compiled") if side in measured]
    tandems: list[str] = [side for side in (*PLUGINS, "tuned", "portable") if side in measured]
    sides = peers + tandems
    print("| Case | " + " | ".join(f"{side}, ms" for side in sides) + " | speed | bound | error |")
    print("|---" * (len(sides) + 4) + "|")
    speeds: dict[str, list[Speed]] = {}
    for case, figures in results.items():
        setting = f"{case.precision}, batch {case.batch}"
        times = {side: figures[side]["median_ms"] for side in sides}
        cells = " | ".join(f"{ms:.3f}" for ms in times.values())
        ours = min(times[plugin] for plugin in PLUGINS)
        speed = min(times[peer] for peer in peers) / ours
        work = Work(**json.loads(case.file("_work.json").read_text()))
        share = bound_ms(work, DTYPES[case.precision]) / ours
        error = max(figures[side]["error"] for side in tandems)
        print(f"| {case.network}, {setting} | {cells} | {speed:.2f}x | {share:.0%} | {error:.0e} |")
        kind = NETWORKS[case.network].kind
        group = f"{setting}, networks {'' if kind == TUNED_ON else 'not '}tuned on"
        speeds.setdefault(group, []).append(Speed(kind, case.network, speed))
        if "int8" in figures:
            gain = Speed(kind, case.network, ours / figures["int8"]["median_ms"])
            speeds.setdefault(f"int8 against Tandem's f16, batch {case.batch}", []).append(gain)
    print()
    for group, members in speeds.items():
        print(f"- {group}: {headline(members)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", type=Path, default=Path("build/bin/tandem"))
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("build/gpu-benchmark"),
        help="for the networks, the tuning file and the raw figures, with each kernel's time",
    )
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1])
    parser.add_argument("--precisions", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument(
        "--tuner", choices=["rapid", "normal", "exhaustive"], help="add OpenCL, tuned this hard"
    )
    parser.add_argument("--portable", action="store_true", help="add the portable kernels")
    parser.add_argument("--int8", action="store_true", help="set int8 against f16, for pictures")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    grid = itertools.product(arguments.batches, arguments.precisions, arguments.networks)
    cases = [Case(arguments.tandem, arguments.folder, n, b, p) for b, p, n in grid]

    tuned = ["--profile", "--plugin-option", f"opencl.tuner={arguments.tuner}"]
    tuned += ["--plugin-option", f"opencl.tuner_file={arguments.folder / 'tuning.txt'}"]
    results: dict[Case, Figures] = {case: {} for case in cases}

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        list(pool.map(prepare, [case for case in cases if case.precision == cases[0].precision]))
        list(pool.map(fill_caches, cases))
        for case in cases:
            for plugin in PLUGINS:
                figures = measure_tandem(case, plugin, "--profile")
                results[case][plugin] = case.record(plugin, figures)
            if arguments.tuner:
                figures = measure_tandem(case, "opencl", *tuned)
                results[case]["tuned"] = case.record("tuned", figures)
            if arguments.portable:
                runs = [measure_tandem(case, p, "--plugin-option", PORTABLE[p]) for p in PLUGINS]
                results[case]["portable"] = case.record("portable", fastest(runs))
            takes_pictures = len(NETWORKS[case.network].shape) == 3
            if arguments.int8 and case.precision == "f16" and takes_pictures:
                results[case]["int8"] = case.record("int8", measure_int8(case))
            if (case.network, case.batch) == ("inception_v4", 1):
                seconds = measure_start(case)
                print(f"First result of {case.network} in {case.precision}:", end=" ")
                print(f"{seconds['cold']:.1f} s cold, {seconds['warm']:.1f} s warm")
        shared = (not arguments.no_compile, manager.Lock(), manager.Barrier(len(cases)))
        futures = {case: pool.submit(measure_torch, case, *shared) for case in cases}
        for case, future in futures.items():
            results[case] |= future.result()

    wrong = [
        f"{side} has an error of {figures['error']:.1e} on {case}"
        for case, sides in results.items()
        for side, figures in sides.items()
        if not figures["error"] < TOLERANCES[case.precision]
    ]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print_tables(results)
    if wrong:
        sys.exit("\n".join(wrong))


if __name__ == "__main__":
    main()
