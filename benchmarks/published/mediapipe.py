"""MediaPipe as a home runtime, for the custom operators that LiteRT lacks.

Only its compiled module is loaded, since the package pins old versions of what the others need.
"""

import importlib.util
import itertools
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.published.home import Home, Run
from benchmarks.published.inputs import Arrays
from benchmarks.published.sources import UnavailableError, in_wheel

VERSION = "0.10.14"
WHEEL = f"mediapipe=={VERSION}"

GRAPH = """
input_stream: "numbers"
input_stream: "input"
node {{ calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:resolver" }}
node {{
  calculator: "LandmarksToTensorCalculator"
  input_stream: "LANDMARKS:numbers" output_stream: "TENSORS:tensor"
  options {{ [mediapipe.LandmarksToTensorCalculatorOptions.ext] {{ attributes: X }} }}
}}
node {{
  calculator: "InferenceCalculatorCpu" input_side_packet: "OP_RESOLVER:resolver"
  input_stream: "TENSORS:input" output_stream: "TENSORS:outputs"
  options {{ [mediapipe.InferenceCalculatorOptions.ext] {{ model_path: "{file}" {delegate} }} }}
}}
node {{
  calculator: "SplitTensorVectorCalculator" input_stream: "outputs" {streams}
  options {{ [mediapipe.SplitVectorCalculatorOptions.ext] {{ {ranges} }} }}
}}
"""
OUTPUT = """
node {{
  calculator: "TensorsToFloatsCalculator"
  input_stream: "TENSORS:output_{0}" output_stream: "FLOATS:floats_{0}"
}}
"""


@cache
def bindings() -> ModuleType:
    folder = in_wheel(WHEEL, "mediapipe/python")(False)
    for file in folder.glob("_framework_bindings*.so"):
        spec = importlib.util.spec_from_file_location("_framework_bindings", file)
        if spec is not None:
            return importlib.util.module_from_spec(spec)
    raise UnavailableError(f"{folder} lacks MediaPipe's compiled module")


def as_landmarks(numbers: NDArray[np.float32]) -> bytes:
    """A protobuf list of landmarks with these x, since the module cannot read NumPy 2's arrays."""
    records = np.empty(len(numbers), [("tags", "S3"), ("x", "<f4")])
    records["tags"], records["x"] = b"\x0a\x05\x0d", numbers
    return records.tobytes()


def load_mediapipe(file: Path, threads: int, arrays: Arrays) -> Run:
    """For one input of floats, and outputs whose shapes the file records. With 0 threads, it runs
    without XNNPACK, which has its own forms of some custom operators."""
    from ai_edge_litert.schema_py_generated import Model

    subgraph = Model.GetRootAs(file.read_bytes()).Subgraphs(0)
    shapes = [subgraph.Tensors(index).ShapeAsNumpy() for index in subgraph.OutputsAsNumpy()]
    places = range(len(shapes))
    delegate = f"xnnpack {{ num_threads: {threads} }}" if threads else "tflite {}"
    config = GRAPH.format(
        file=file,
        delegate=f"delegate {{ {delegate} }}",
        streams=" ".join(f'output_stream: "output_{i}"' for i in places),
        ranges=" ".join(f"ranges {{ begin: {i} end: {i + 1} }}" for i in places),
    )
    native = bindings()
    graph = native.calculator_graph.CalculatorGraph(
        graph_config=config + "".join(map(OUTPUT.format, places))
    )
    packets: dict[str, Any] = {}
    for stream in ["tensor", *(f"floats_{i}" for i in places)]:
        graph.observe_output_stream(stream, packets.__setitem__)
    graph.start_run()
    (array,) = arrays
    numbers = native._packet_creator._create_proto(
        "mediapipe.LandmarkList", as_landmarks(array.ravel())
    )
    graph.add_packet_to_input_stream("numbers", numbers.at(0))
    graph.wait_until_idle()
    times = itertools.count()

    def run() -> Arrays:
        graph.add_packet_to_input_stream("input", packets["tensor"].at(next(times)))
        graph.wait_until_idle()
        lists = [native._packet_getter.get_float_list(packets[f"floats_{i}"]) for i in places]
        return [np.array(lists[i], np.float32).reshape(shapes[i]) for i in places]

    return run


MEDIAPIPE = Home("MediaPipe", "mediapipe", load_mediapipe, VERSION)
