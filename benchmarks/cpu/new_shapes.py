"""Times Tandem, ONNX Runtime and OpenVINO when every call has a shape that they have not seen.

Each measurement is a process of its own, the engines take turns, and a figure is the median over
the rounds of the total time of all calls. Tandem also runs each shape a second time, which shows
what the new shape cost. A time counts only if the outputs agree at every shape.

Needs the `tandem` module, onnx, onnxruntime, openvino, huggingface_hub and rapidocr-onnxruntime.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cpu.open_networks import FLOAT_TOLERANCE, WORKLOADS, Feed

Engine = Callable[[Feed], Any]
TITLES = {"tandem": "Tandem", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
PEERS = list(TITLES)[1:]


def load_tandem(model: Path, threads: int) -> Engine:
    import tandem

    loaded = tandem.load(model, devices="cpu", threads=threads)
    return lambda feed: loaded(**feed)


def load_onnxruntime(model: Path, threads: int) -> Engine:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def load_openvino(model: Path, threads: int) -> Engine:
    # Without this module OpenVINO reports no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # Or it picks bfloat16 where it can.
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]


LOADERS = {"tandem": load_tandem, "onnxruntime": load_onnxruntime, "openvino": load_openvino}


def timed_ms(run: Engine, feed: Feed) -> tuple[float, Any]:
    start = time.perf_counter()
    output = run(feed)
    return 1000 * (time.perf_counter() - start), output


def measure(engine: str, workload: str, model: Path, threads: int, outputs: Path) -> None:
    """Runs in a process of its own, and prints its figures as JSON."""
    first, *feeds = WORKLOADS[workload].feeds()
    run = LOADERS[engine](model, threads)
    run(first)  # An engine may leave some of its loading to the first call.
    figures = {"new_ms": 0.0, "repeated_ms": 0.0, "calls": len(feeds)}
    results = []
    for feed in feeds:
        milliseconds, output = timed_ms(run, feed)
        figures["new_ms"] += milliseconds
        results.append(np.array(output))
        if engine == "tandem":
            figures["repeated_ms"] += timed_ms(run, feed)[0]
    np.savez(outputs, *results)
    print(json.dumps(figures))


def errors_by_shape(ours: Path, theirs: Path) -> list[float]:
    """Relative L2 errors, which are infinite for another shape or a NaN."""
    with np.load(ours) as actual, np.load(theirs) as expected:
        if any(actual[key].shape != expected[key].shape for key in expected):
            return [np.inf]
        errors = [
            np.linalg.norm(actual[key] - expected[key]) / np.linalg.norm(expected[key])
            for key in expected
        ]
    return [float(np.nan_to_num(error, nan=np.inf)) for error in errors]


def compare(name: str, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    workload = WORKLOADS[name]
    model = workload.model(folder)
    reports: dict[str, list[dict[str, float]]] = {engine: [] for engine in TITLES}
    for _ in range(options.rounds):
        for engine, collected in reports.items():
            command = [sys.executable, "-m", "benchmarks.cpu.new_shapes", name]
            command += ["--threads", str(options.threads), "--worker", engine, str(model)]
            command.append(str(folder / f"{engine}.npz"))
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                sys.exit(f"{TITLES[engine]} failed on {workload.title}:\n{done.stderr}")
            collected.append(json.loads(done.stdout))
    errors = {}
    for peer in PEERS:
        by_shape = errors_by_shape(folder / "tandem.npz", folder / f"{peer}.npz")
        errors[peer] = max(by_shape)
        if errors[peer] >= workload.tolerance or min(by_shape) >= FLOAT_TOLERANCE:
            sys.exit(
                f"{workload.title}: Tandem and {peer} differ by {min(by_shape):.1e} to "
                f"{errors[peer]:.1e} (relative L2)"
            )
    times = {
        engine: statistics.median(report["new_ms"] for report in collected)
        for engine, collected in reports.items()
    }
    return {
        "network": workload.title,
        "calls": reports["tandem"][0]["calls"],
        "new_ms": times,
        "repeated_ms": statistics.median(report["repeated_ms"] for report in reports["tandem"]),
        "speed": min(times[peer] for peer in PEERS) / times["tandem"],
        "errors": errors,
    }


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the results to this file")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.networks) - set(WORKLOADS):
        parser.error(f"unknown network {min(unknown)}; there are {', '.join(WORKLOADS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def main() -> None:
    options = parse_options()
    if options.worker:
        engine, model, outputs = options.worker
        measure(engine, options.networks[0], Path(model), options.threads, Path(outputs))
        return
    heads = ["Network", "Shapes", *(f"{title}, ms" for title in TITLES.values()), "Speed"]
    heads += ["Tandem on repeated shapes, ms", "Cost of a new shape", "Error"]
    print_row(*heads)
    print("|---" * len(heads) + "|")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.networks:
            result = compare(name, options, Path(folder))
            results.append(result)
            print_row(
                result["network"],
                result["calls"],
                *(f"{milliseconds:.0f}" for milliseconds in result["new_ms"].values()),
                f"{result['speed']:.2f}x",
                f"{result['repeated_ms']:.0f}",
                f"{result['new_ms']['tandem'] / result['repeated_ms'] - 1:.1%}",
                " / ".join(f"{error:.0e}" for error in result["errors"].values()),
            )
    if options.json:
        options.json.write_text(json.dumps({"version": 1, "results": results}, indent=2))


if __name__ == "__main__":
    main()
