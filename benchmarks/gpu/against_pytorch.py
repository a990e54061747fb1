"""Times the GPU plugins against PyTorch with cuDNN on one NVIDIA GPU.

Needs torch, torchvision, timm and onnx; docs/opencl.md has the method. Exits with 1 if an output
is wrong.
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
from dataclasses import dataclass
from pathlib import Path
from threading import Barrier, Lock
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from numpy.typing import NDArray
from onnx_to_torch import TorchNetwork

SIDES = {"mobilenet_v1": 224, "googlenet": 224, "inception_v4": 299, "resnet50": 224}
TOLERANCES = {"f32": 1e-4, "f16": 1e-2}
DTYPES = {"f32": torch.float32, "f16": torch.float16}
PLUGINS = ["opencl", "vulkan"]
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

    def error(self, logits: NDArray[np.float32]) -> float:
        expected = np.load(self.file("_expected.npy"))
        return float(np.linalg.norm(logits - expected) / np.linalg.norm(expected))


def random_model(name: str) -> torch.nn.Module:
    """With seeded weights that keep the activations near 1 in every layer."""
    torch.manual_seed(0)
    model: torch.nn.Module
    if name == "googlenet":
        model = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    else:
        model = timm.create_model({"mobilenet_v1": "mobilenetv1_100"}.get(name, name))
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.constant_(module.weight, 0.25 if path.endswith(".bn3") else 1)
            torch.nn.init.normal_(module.bias, std=0.1)
    return model.eval()


def prepare(case: Case) -> None:
    """Writes the network, an input, and the logits in double precision."""
    path = case.file(".onnx")
    shape = (case.batch, 3, SIDES[case.network], SIDES[case.network])
    # The exporter folds each batch norm into its convolution.
    example = (torch.zeros(shape).cuda(),)
    torch.onnx.export(
        random_model(case.network).cuda(), example, path, opset_version=17, dynamo=False
    )
    pixels = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    np.save(case.file("_input.npy"), pixels)
    network = TorchNetwork(path, torch.float64, torch.contiguous_format)
    np.save(case.file("_expected.npy"), network(torch.tensor(pixels).cuda().double()).cpu().numpy())


class CapturedRun:
    """Upload, network and download as one CUDA graph, from pinned float32 to pinned float32."""

    def __init__(self, case: Case, network: Network, layout: torch.memory_format) -> None:
        self.case, self.network, self.layout = case, network, layout
        self.input = torch.tensor(np.load(case.file("_input.npy"))).pin_memory()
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
        layouts = [torch.contiguous_format, torch.channels_last]
        networks = [TorchNetwork(case.file(".onnx"), DTYPES[case.precision], f) for f in layouts]
        everyone.wait()
        with gpu:
            runs = [CapturedRun(case, *pair) for pair in zip(networks, layouts, strict=True)]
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


def measure_tandem(case: Case, device: str, *options: str) -> Figures:
    outputs = case.folder / "outputs"
    command = [case.tandem, "bench", case.file(".onnx"), case.file("_input.npy"), "--json"]
    command += ["--devices", device, "--precision", case.precision, "--quiet"]
    command += ["--seconds", str(SECONDS), "--output-dir", outputs, *options]
    figures: Figures = json.loads(subprocess.check_output(list(map(str, command))))
    figures["error"] = case.error(np.load(outputs / "output_0.npy"))
    return figures


def measure_start(case: Case) -> Figures:
    """Seconds to the first result: with Tandem's cache and the driver's empty, then again."""
    command = [case.tandem, "run", case.file(".onnx"), case.file("_input.npy")]
    command += ["--devices", "opencl", "--precision", case.precision]
    figures = {}
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "TANDEM_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        for state in ("cold", "warm"):
            start = time.perf_counter()
            subprocess.check_output(list(map(str, command)), env=environment)
            figures[state] = time.perf_counter() - start
    return figures


def print_tables(results: dict[Case, Figures]) -> None:
    measured = next(iter(results.values()))
    peers: list[str] = [side for side in ("pytorch", "compiled") if side in measured]
    tandems: list[str] = [side for side in (*PLUGINS, "tuned") if side in measured]
    sides = peers + tandems
    pairs = [*itertools.product(peers, tandems), ("opencl", "vulkan")]
    print("| Case | " + " | ".join(f"{side}, ms" for side in sides) + " | error |")
    print("|---" * (len(sides) + 2) + "|")
    ratios: dict[str, dict[str, list[float]]] = {}
    for case, figures in results.items():
        group = f"{case.precision}, batch {case.batch}"
        times = {side: figures[side]["median_ms"] for side in sides}
        cells = " | ".join(f"{ms:.3f}" for ms in times.values())
        error = max(figures[side]["error"] for side in tandems)
        print(f"| {case.network}, {group} | {cells} | {error:.0e} |")
        for peer, ours in pairs:
            row = ratios.setdefault(group, {})
            row.setdefault(f"{ours} over {peer}", []).append(times[peer] / times[ours])
    print("\nSpeed, as the geometric mean (and the least) over the networks:\n")
    for group, row in ratios.items():
        means = (f"{k} {statistics.geometric_mean(v):.2f} ({min(v):.2f})" for k, v in row.items())
        print(f"- {group}: {'; '.join(means)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", type=Path, default=Path("build/bin/tandem"))
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("build/gpu-benchmark"),
        help="for the networks, the tuning file and the raw figures, with each kernel's time",
    )
    parser.add_argument("--networks", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--precisions", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument(
        "--tuner", choices=["rapid", "normal", "exhaustive"], help="add OpenCL, tuned this hard"
    )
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
        for case in cases:
            for plugin in PLUGINS:
                figures = measure_tandem(case, plugin, "--profile")
                results[case][plugin] = case.record(plugin, figures)
            if arguments.tuner:
                figures = measure_tandem(case, "opencl", *tuned)
                results[case]["tuned"] = case.record("tuned", figures)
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
    if wrong:
        sys.exit("\n".join(wrong))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print_tables(results)


if __name__ == "__main__":
    main()
