"""Small ONNX files, and scripts in processes of their own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]


def save_model(file, nodes, inputs, outputs, constants=None):
    """A port is a NumPy or ONNX element type, and a shape."""

    def describe(name, element, shape):
        if not isinstance(element, int):
            element = helper.np_dtype_to_tensor_dtype(np.dtype(element))
        return helper.make_tensor_value_info(name, element, shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [describe(name, *port) for name, port in inputs.items()],
        [describe(name, *port) for name, port in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    opset = helper.make_opsetid("", 17)
    onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=8), file)
    return file


def one_layer(folder, op, element, shape, name="layer"):
    port = (element, shape)
    node = helper.make_node(op, ["x"], ["y"], name=name)
    return save_model(folder / "one.onnx", [node], {"x": port}, {"y": port})


def succeed(*command, **options):
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=1800, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_script(text, *arguments, **options):
    return succeed(sys.executable, "-c", text, *arguments, **options)
