"""`tandem quantize --weights-only`, whose files must also run in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from programs import BIN, attempt, relative_error, run_onnx_runtime, run_tandem, tandem

RANDOM = np.random.default_rng(0)


def weight(name, *shape, dtype=np.float32):
    return numpy_helper.from_array((RANDOM.normal(size=shape) / 8).astype(dtype), name)


def language_model(file, dtype=np.float32, **saving):
    """It has a tied vocabulary, a bias, a ragged block, a small matrix, and branches."""
    real = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def branch(name):
        node = helper.make_node("Gemm", ["e", "w", "b"], [name], transB=1)
        return helper.make_graph(
            [node], name, [], [helper.make_tensor_value_info(name, real, None)]
        )

    nodes = [
        helper.make_node("Gather", ["table", "x"], ["e"]),
        helper.make_node("If", ["truth"], ["h"], then_branch=branch("p"), else_branch=branch("q")),
        helper.make_node("MatMul", ["h", "down"], ["narrow"]),
        helper.make_node("MatMul", ["narrow", "small"], ["wide"]),
        helper.make_node("Transpose", ["table"], ["head"]),
        helper.make_node("MatMul", ["wide", "head"], ["y"]),
    ]
    shapes = {"table": (4096, 64), "w": (70, 64), "b": (70,), "down": (70, 24), "small": (24, 64)}
    weights = [weight(name, *shape, dtype=dtype) for name, shape in shapes.items()]
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", TensorProto.INT64, ["length"])],
        [helper.make_tensor_value_info("y", real, ["length", 4096])],
        [*weights, numpy_helper.from_array(np.array(True), "truth")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"language": "en"})
    onnx.save(model, file, **saving)
    return file


@pytest.mark.parametrize(
    ("bits", "dtype", "loss"), [(4, np.float32, 0.2), (8, np.float32, 0.02), (4, np.float16, 0.2)]
)
def test_the_copy_runs_in_both_runtimes(tmp_path, bits, dtype, loss):
    source = language_model(tmp_path / "float.onnx", dtype, save_as_external_data=True)
    copy = tmp_path / "copy.onnx"
    tandem("quantize", source, copy, "--weights-only", "--bits", bits)
    onnx.checker.check_model(copy)
    written = onnx.load(copy)
    stored = [tensor for tensor in written.graph.initializer if len(tensor.dims) == 3]
    assert sorted(tensor.dims[0] for tensor in stored) == [24, 70, 4096]
    assert {"table", "w", "down"}.isdisjoint(tensor.name for tensor in written.graph.initializer)
    assert (
        onnxruntime.InferenceSession(copy).get_modelmeta().custom_metadata_map["language"] == "en"
    )
    for length in (1, 9):
        x = RANDOM.integers(0, 4096, length)
        actual = run_tandem(copy, x, tmp_path, "--devices", "cpu").astype(np.float32)
        assert relative_error(actual, run_onnx_runtime(copy, x).astype(np.float32)) < 0.02
        assert relative_error(actual, run_onnx_runtime(source, x).astype(np.float32)) < loss


def test_mistakes_are_refused(tmp_path):
    source, copy = language_model(tmp_path / "float.onnx"), tmp_path / "copy.onnx"
    plain = onnx.load(source)
    plain.graph.initializer[1].CopyFrom(
        numpy_helper.from_array(np.full((70, 64), np.inf, "f"), "w")
    )
    onnx.save(plain, tmp_path / "infinite.onnx")
    tandem("quantize", source, copy, "--weights-only")
    for arguments, status, message in [
        ([source, source, "--weights-only"], 1, "a name of its own"),
        ([copy, tmp_path / "again.onnx", "--weights-only"], 1, "no MatMul, Gemm or Gather"),
        ([tmp_path / "infinite.onnx", copy, "--weights-only"], 1, "'w' hold inf"),
        ([source, tmp_path, copy, "--weights-only"], 2, "give MODEL and OUT.onnx"),
        ([source, copy], 2, "PICTURES"),
        ([source, tmp_path, copy, "--bits", "8"], 2, "--weights-only"),
    ]:
        result = attempt(BIN / "tandem", "quantize", *arguments)
        assert (result.returncode, message in result.stderr) == (status, True), result.stderr
