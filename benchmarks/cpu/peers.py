"""Runs the same ONNX files through Tandem's CPU plugin, ONNX Runtime and OpenVINO.

For TFLite files, LiteRT takes the place of ONNX Runtime. In int8 it joins them, on a copy of the
file that `tandem quantize` writes, if that has only layers that qdq_to_tflite.py knows.
PyTorch is a peer on request, for the float networks of benchmarks/networks.py.

Each measurement is a process of its own, the engines take turns, and a time counts only if the
engine's output agrees with Tandem's. A figure is the median over the rounds. In the closing mean,
the models of one folder count as one kind.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

from benchmarks.summary import Speed, headline

HERE = Path(__file__).resolve().parent
NETWORKS = ["lenet5", "alexnet", "googlenet", "mobilenet_v1", "inception_v4", "resnet50"]
TITLES = {
    "tandem": "Tandem",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "ai-edge-litert": "LiteRT",
    "torch": "PyTorch",
}
LARGEST_SCORE = 8.0  # Of a network with random weights.
FIGURES = ["median_ms", "load_ms", "peak_rss_mib"]
# In 8 bits a peer rounds in its own way, and each layer passes the differences on.
TOLERANCES = {"f32": 1e-4, "bf16": 5e-2, "int8": 1e-1}


@dataclass
class Result:
    kind: str
    model: str
    threads: int
    gflop: float
    errors: dict[str, float]
    engines: dict[str, dict[str, float]]

    def speed(self) -> float:
        """The faster peer's time over Tandem's."""
        times = {name: figures["median_ms"] for name, figures in self.engines.items()}
        ours = times.pop("tandem")
        return min(times.values()) / ours


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def measure_peak(folder: Path) -> float:
    compiler = os.environ.get("CXX", "c++")
    output_of(compiler, "-O2", "-march=native", HERE / "peak.cpp", "-o", folder / "peak")
    return float(output_of(folder / "peak"))


def input_of(model: Path) -> tuple[str, list[int]]:
    if model.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        first = Interpreter(str(model)).get_input_details()[0]
        return first["name"], first["shape"].tolist()
    graph = onnx.load(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    shape = [dim.dim_value for dim in inputs[0].type.tensor_type.shape.dim]
    if len(inputs) != 1 or 0 in shape:
        sys.exit(f"{model} must have one input of a fixed shape, or NAME.input_0.npy... beside it")
    return inputs[0].name, shape


def prepare(model: str, options: argparse.Namespace, folder: Path) -> list[Path]:
    """The model's file and then its inputs: those that lie beside it, or else a random one."""
    file = Path(model)
    inputs = sorted(file.parent.glob(f"{file.stem}.input_*.npy"))
    if inputs and file.is_file() and options.batch is None:
        return [file, *inputs]
    if file.suffix not in (".onnx", ".tflite"):
        file = folder / "model.onnx"
        output_of(options.tandem, "export", model, file)
    name, shape = input_of(file)
    if options.batch not in (None, shape[0]):
        if file == Path(model):
            sys.exit(f"{model} has a batch of {shape[0]}; --batch is for built-in networks")
        shape[0] = options.batch
        dims = "x".join(map(str, shape))
        output_of(options.tandem, "export", model, file, "--shape", f"{name}={dims}")
    np.save(folder / "input.npy", np.random.default_rng(0).standard_normal(shape, np.float32))
    return [file, folder / "input.npy"]


def quantise_products(files: list[Path], model: Path, is_dynamic: bool) -> None:
    """By ONNX Runtime's quantiser, as a transformer is usually published."""
    from onnxruntime import quantization

    settings = {
        "op_types_to_quantize": ["MatMul"],
        "per_channel": True,
        "extra_options": {"MatMulConstBOnly": True},
    }
    if is_dynamic:
        quantization.quantize_dynamic(files[0], model, **settings)
        return
    samples = iter([{input_of(files[0])[0]: np.load(files[1])}])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(files[0], model, reader, activation_type=unsigned, **settings)


def quantised(files: list[Path], options: argparse.Namespace, folder: Path) -> list[Path]:
    """A network for pictures is calibrated on one random picture, which becomes its input."""
    kind = "dynamic" if options.dynamic else "static"
    model = folder / f"{kind}.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    if options.dynamic or np.load(files[1]).ndim != 4:
        if not model.exists():
            quantise_products(files, model, options.dynamic)
        return [model, *files[1:]]
    if model.exists():
        return [model, folder / "input.npy"]
    _, (_, _, height, width) = input_of(files[0])
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    (folder / "picture.ppm").write_bytes(b"P6 %d %d 255 " % (width, height) + pixels.tobytes())
    np.save(folder / "input.npy", (pixels.transpose(2, 0, 1)[None] - np.float32(128)) / 64)
    output_of(
        options.tandem,
        "quantize",
        files[0],
        folder,
        model,
        "--devices=cpu",
        "--mean=128",
        f"--scale={1 / 64}",
    )
    if "ai-edge-litert" in options.peers:
        from benchmarks.cpu.qdq_to_tflite import convert

        try:
            convert(model, model.with_suffix(".tflite"), LARGEST_SCORE)
        except NotImplementedError as reason:
            print(f"{files[0]} goes without LiteRT: {reason}", file=sys.stderr)
    return [model, folder / "input.npy"]


def compare(
    model: str, files: list[Path], threads: int, options: argparse.Namespace, folder: Path
) -> Result:
    def bench(engine: str, *extra: object) -> tuple[Any, Any]:
        command = [sys.executable, HERE / "worker.py", engine]
        if device := {"tandem": "cpu", "reference": "reference"}.get(engine):
            command = [options.tandem, "bench", "--devices", device, "--json"]
        arguments = [*files, "--threads", threads, "--output-dir", folder]
        arguments += ["--precision", "bf16" if options.precision == "bf16" else "f32"]
        report = json.loads(output_of(*command, *arguments, *extra))
        return report, np.load(folder / "output_0.npy").astype(np.float64)

    profiled, ours = bench("tandem", "--runs", 1, "--warmup", 0, "--profile")
    gflop = sum(step["gflop_per_s"] * step["median_ms"] for step in profiled["profile"]) / 1000
    reports: dict[str, list[Any]] = {engine: [] for engine in ["tandem", *options.peers]}
    if not files[0].with_suffix(".tflite").exists():
        reports.pop("ai-edge-litert", None)
    errors: dict[str, float] = {}
    for _ in range(options.rounds):
        for engine, collected in reports.items():
            report, output = bench(engine, "--seconds", options.seconds)
            error = float(np.linalg.norm(ours - output) / np.linalg.norm(output))
            errors[engine] = max(error, errors.get(engine, 0.0))
            collected.append(report)
    del errors["tandem"]
    # On AVX2 some peers let their 8-bit sums saturate. They are timed all the same.
    # Random weights can magnify one rounding until no two runtimes agree. The judge is then
    # Tandem's reference device, which rounds as the plugin must.
    for engine in ["exact-onnxruntime", "reference"]:
        if options.precision == "int8" and not min(errors.values()) < TOLERANCES["int8"]:
            once = ["--runs", 1, "--warmup", 0] if engine == "reference" else ["--seconds", 0]
            _, output = bench(engine, *once)
            errors[engine] = float(np.linalg.norm(ours - output) / np.linalg.norm(output))
    judge = (min if options.precision == "int8" else max)(
        errors, key=lambda peer: np.nan_to_num(errors[peer], nan=np.inf)
    )
    if not errors[judge] < TOLERANCES[options.precision]:
        sys.exit(f"{model}: Tandem and {judge} differ by {errors[judge]:.1e} (relative L2)")
    engines = {
        engine: {key: statistics.median(report[key] for report in collected) for key in FIGURES}
        for engine, collected in reports.items()
    }
    return Result(Path(model).parent.name, Path(model).stem, threads, gflop, errors, engines)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_result(result: Result, peers: list[str], peak: float) -> None:
    engines = result.engines.values()
    share = result.gflop / result.engines["tandem"]["median_ms"] * 1000 / peak / result.threads
    print_row(
        result.model,
        result.threads,
        *(
            f"{result.engines[name]['median_ms']:.4g}" if name in result.engines else ""
            for name in ["tandem", *peers]
        ),
        f"{result.speed():.2f}x",
        f"{share:.0%}",
        " / ".join(f"{figures['load_ms']:.0f}" for figures in engines),
        " / ".join(f"{figures['peak_rss_mib']:.0f}" for figures in engines),
        " / ".join(f"{error:.0e}" for error in result.errors.values()),
    )


def draw(results: list[Result], file: Path) -> None:
    from matplotlib.figure import Figure

    counts = sorted({result.threads for result in results})
    figure = Figure(
        figsize=(4 + 3 * len(counts), 1 + 0.48 * len(results) / len(counts)), layout="constrained"
    )
    plots = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    colours = {"tandem": "#1665c1", "onnxruntime": "#8b939c", "openvino": "#c9ced4"}
    colours["ai-edge-litert"] = colours["torch"] = colours["onnxruntime"]
    for threads, plot in zip(counts, plots, strict=True):
        rows = [result for result in results if result.threads == threads]
        engines = list(rows[0].engines)
        height = 0.84 / len(engines)
        for i, engine in enumerate(engines):
            times = [row.engines[engine]["median_ms"] for row in rows]
            speeds = [
                row.speed() * row.engines["tandem"]["median_ms"] / time
                for row, time in zip(rows, times, strict=True)
            ]
            places = np.arange(len(rows)) + (i - (len(engines) - 1) / 2) * height
            bars = plot.barh(places, speeds, height, color=colours[engine], label=TITLES[engine])
            plot.bar_label(bars, [f"{time:.3g} ms" for time in times], padding=3, fontsize=8)
        plot.set_yticks(range(len(rows)), [row.model for row in rows])
        plot.set_ylim(len(rows) - 0.5, -0.5)
        plot.margins(x=0.14)
        plot.set_title(f"{threads} thread{'s' * (threads > 1)}")
        plot.set_xlabel("Speed relative to the faster peer (longer is faster)")
        plot.spines[["top", "right"]].set_visible(False)
    handles = plots[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(file, dpi=130)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=NETWORKS, help="built-in names, .onnx or .tflite"
    )
    parser.add_argument("--tandem", type=Path, default=HERE.parents[1] / "build/bin/tandem")
    parser.add_argument("--peers", nargs="+", choices=list(TITLES)[1:])
    parser.add_argument("--precision", choices=TOLERANCES, default="f32")
    parser.add_argument(
        "--dynamic", action="store_true", help="in int8: quantise only MatMul, as it runs"
    )
    parser.add_argument("--keep", type=Path, help="keep the int8 files here, and use them again")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--batch", type=int, help="for built-in networks")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="timed, for each process")
    parser.add_argument("--chart", type=Path, help="draw the results in this .png or .svg file")
    parser.add_argument("--json", type=Path, help="write the results to this file")
    options = parser.parse_args()
    if not options.tandem.is_file():
        parser.error(f"{options.tandem} does not exist: build Tandem first")
    are_tflite = {model.endswith(".tflite") for model in options.models}
    if options.precision == "bf16" and "bf16" not in Path("/proc/cpuinfo").read_text():
        parser.error("this processor has no bf16 instructions")
    if options.precision != "f32" and options.peers is None:
        options.peers = ["openvino"]
        if options.precision == "int8":
            options.peers = ["onnxruntime", "openvino"]
            options.peers += [] if options.dynamic else ["ai-edge-litert"]
    if options.peers is None:
        if len(are_tflite) > 1:
            parser.error("TFLite files have other peers: give them in a run of their own")
        options.peers = ["ai-edge-litert" if True in are_tflite else "onnxruntime", "openvino"]
    if options.precision == "int8" and "torch" in options.peers:
        parser.error("PyTorch is no peer in int8")
    if options.dynamic and (options.precision != "int8" or "ai-edge-litert" in options.peers):
        parser.error("--dynamic needs --precision int8, and peers other than LiteRT")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def main() -> None:
    options = parse_options()
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peak = measure_peak(folder)
        versions = ", ".join(f"{TITLES[peer]} {version(peer)}" for peer in options.peers)
        print(f"{versions}; one core peaks at {peak:.0f} GFLOP/s\n")
        times = [f"{TITLES[engine]} ms" for engine in ["tandem", *options.peers]]
        heads = ["Model", "Threads", *times, "Speed", "Of peak", "Load ms", "Peak MiB", "Error"]
        print_row(*heads)
        print("|---" * len(heads) + "|")
        for model in options.models:
            files = prepare(model, options, folder)
            if options.precision == "int8":
                with files[0].open("rb") as content:
                    digest = hashlib.file_digest(content, "sha256").hexdigest()
                files = quantised(files, options, (options.keep or folder) / digest)
            for threads in options.threads:
                results.append(compare(model, files, threads, options, folder))
                print_result(results[-1], options.peers, peak)
    print()
    for threads in options.threads:
        speeds = [Speed(r.kind, r.model, r.speed()) for r in results if r.threads == threads]
        print(f"Threads {threads}: {headline(speeds)}")
    if options.json:
        report = {"version": 1, "peak_gflop_per_s": peak, "results": list(map(asdict, results))}
        options.json.write_text(json.dumps(report, indent=2))
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
