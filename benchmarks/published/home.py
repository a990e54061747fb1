"""The runtimes that models are published for."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.published.inputs import Arrays

Run = Callable[[], Arrays]


class Home(NamedTuple):
    title: str
    package: str
    load: Callable[[Path, int, Arrays], Run]  # From the file, the number of threads and the inputs.
    version: str | None = None  # Of a package that is not installed.


def load_onnx_runtime(file: Path, threads: int, arrays: Arrays) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    feed = dict(zip((port.name for port in session.get_inputs()), arrays, strict=True))
    return lambda: list(session.run(None, feed))


def load_litert(file: Path, threads: int, arrays: Arrays) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(file), num_threads=threads)  # With XNNPACK.
    interpreter.allocate_tensors()
    sources = [port["index"] for port in interpreter.get_input_details()]
    results = [port["index"] for port in interpreter.get_output_details()]

    def run() -> Arrays:
        for source, array in zip(sources, arrays, strict=True):
            interpreter.set_tensor(source, array)
        interpreter.invoke()
        return [interpreter.get_tensor(result) for result in results]

    return run


def litert_inputs(file: Path, random: np.random.Generator) -> Arrays:
    """Floats from -1 to 1, and integers of their type's whole range."""
    from ai_edge_litert.interpreter import Interpreter

    def make(shape: list[int], kind: type[np.generic]) -> np.ndarray:
        if issubclass(kind, np.integer):
            limits = np.iinfo(kind)
            return random.integers(limits.min, limits.max, shape, endpoint=True).astype(kind)
        return random.uniform(-1, 1, shape).astype(kind)

    ports = Interpreter(str(file)).get_input_details()
    return [make(port["shape"], port["dtype"]) for port in ports]


ONNX_RUNTIME = Home("ONNX Runtime", "onnxruntime", load_onnx_runtime)
LITERT = Home("LiteRT", "ai-edge-litert", load_litert)
