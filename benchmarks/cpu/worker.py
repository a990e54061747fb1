"""Times one peer on one model, in a process of its own, and prints what `tandem bench` would."""

import argparse
import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], Any]
Inputs = list[Any]
Loader = Callable[[Path, int, Inputs], Run]
WARMUP_SECONDS = 0.25


def onnxruntime_loader(_precision: str, may_saturate: bool = True) -> Loader:
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def load(model: Path, threads: int, data: Inputs) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if not may_saturate:
            options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        feed = dict(zip((port.name for port in session.get_inputs()), data, strict=True))
        return lambda: session.run(None, feed)[0]

    return load


def openvino_loader(precision: str) -> Loader:
    # Without this module OpenVINO reports no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    def load(model: Path, threads: int, data: Inputs) -> Run:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,  # Or it picks bfloat16 where it can.
            "PERFORMANCE_HINT": "LATENCY",
        }
        request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
        return lambda: request.infer(data, share_inputs=True, share_outputs=True)[0]

    return load


def litert_loader(_precision: str) -> Loader:
    from ai_edge_litert.interpreter import Interpreter

    def load(model: Path, threads: int, data: Inputs) -> Run:
        if model.suffix == ".onnx":  # Its copy lies beside it.
            model = model.with_suffix(".tflite")
            data = [np.ascontiguousarray(array.transpose(0, 2, 3, 1)) for array in data]
        interpreter = Interpreter(str(model), num_threads=threads)  # With XNNPACK.
        interpreter.allocate_tensors()
        sources = [port["index"] for port in interpreter.get_input_details()]
        result = interpreter.get_output_details()[0]["index"]

        def run() -> object:
            for source, array in zip(sources, data, strict=True):
                interpreter.set_tensor(source, array)
            interpreter.invoke()
            return interpreter.get_tensor(result)

        return run

    return load


def torch_loader(precision: str) -> Loader:
    import torch

    from benchmarks.networks import NETWORKS

    def load(model: Path, threads: int, data: Inputs) -> Run:
        """It reads no file: it builds the network of that name again, with the same weights."""
        torch.set_num_threads(threads)
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        network = NETWORKS[model.stem].create().to(dtype, memory_format=torch.channels_last)
        x = torch.from_numpy(data[0])
        if x.is_floating_point():
            layout = torch.channels_last if x.dim() == 4 else torch.contiguous_format
            x = x.to(dtype, memory_format=layout)

        def run() -> object:
            with torch.inference_mode():
                return network(x).float().numpy()

        return run

    return load


LOADERS: dict[str, Callable[[str], Loader]] = {
    "onnxruntime": onnxruntime_loader,
    "exact-onnxruntime": lambda precision: onnxruntime_loader(precision, may_saturate=False),
    "openvino": openvino_loader,
    "ai-edge-litert": litert_loader,
    "torch": torch_loader,
}


def milliseconds_of_runs(run: Run, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - start))
    return times


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=LOADERS)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--precision", required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--output-dir", type=Path, required=True)
    arguments = parser.parse_args()

    report = {"python_rss_mib": peak_mib()}
    load = LOADERS[arguments.peer](arguments.precision)
    data = [np.load(file) for file in arguments.inputs]
    start = time.perf_counter()
    run = load(arguments.model, arguments.threads, data)
    loaded = time.perf_counter()
    output = run()
    report["first_run_ms"] = 1000 * (time.perf_counter() - loaded)
    report["load_ms"] = 1000 * (loaded - start)
    np.save(arguments.output_dir / "output_0.npy", output)
    if arguments.seconds > 0:
        milliseconds_of_runs(run, WARMUP_SECONDS)
        report["median_ms"] = statistics.median(milliseconds_of_runs(run, arguments.seconds))
    print(json.dumps(report | {"peak_rss_mib": peak_mib()}))


if __name__ == "__main__":
    main()
