"""Weights that are quantised by blocks, against ONNX Runtime and LiteRT."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper
from programs import BIN, attempt, relative_error, run_tandem, tandem
from tflite_models import Maker, options

RANDOM = np.random.default_rng(0)
MICROSOFT = "com.microsoft"
ROUNDING_ERROR = 0.02  # Of two runtimes that each round the input to 8 bits.


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def scales(*shape, dtype=np.float32):
    return RANDOM.uniform(0.01, 0.05, shape).astype(dtype)


def some_bytes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def integers(name, element_type, *shape):
    count = int(np.prod(shape))
    is_narrow = element_type in (TensorProto.INT4, TensorProto.UINT4)
    content = some_bytes((count + 1) // 2 if is_narrow else count).tobytes()
    return helper.make_tensor(name, element_type, shape, content, raw=True)


def save(folder, nodes, weights, x, output_type=TensorProto.FLOAT):
    tensors = [
        content if isinstance(content, TensorProto) else numpy_helper.from_array(content, name)
        for name, content in weights.items()
    ]
    shape = ["rows", *x.shape[1:]] if x.ndim > 1 else x.shape
    port = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), shape)
    result = helper.make_tensor_value_info("y", output_type, None)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(nodes, "blocks", [port], [result], tensors)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    return folder / "model.onnx"


def in_onnx_runtime(file, x):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, settings).run(None, {"x": x})[0]


def operators_of(file):
    plan = json.loads(tandem("plan", file, "--devices", "reference", "--json"))
    return [layer["op"] for layer in plan["layers"]]


def check(file, x, operator, tolerance=1e-5):
    expected = in_onnx_runtime(file, x).astype(np.float32)
    for device in ("reference", "cpu"):
        actual = run_tandem(file, x, file.parent, "--devices", device)
        assert relative_error(actual, expected) < tolerance, device
    assert operator is None or operator in operators_of(file)


def product(folder, x, bits=4, block=32, zeros=None, bias=False, **attributes):
    depth, columns = x.shape[-1], 21
    blocks = -(-depth // block)
    weights = {
        "w": some_bytes(columns, blocks, block * bits // 8),
        "s": scales(columns * blocks, dtype=x.dtype),
    }
    if zeros == "packed":
        weights["z"] = some_bytes(columns * -(-blocks * bits // 8))
    if zeros == "float":
        weights["z"] = 8 + normal(columns * blocks)
    if bias:
        weights["b"] = normal(columns)
    inputs = ["x", "w", "s", "z" if zeros else "", "", "b" if bias else ""]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block} | attributes
    node = helper.make_node("MatMulNBits", inputs, ["y"], domain=MICROSOFT, **attributes)
    return save(folder, [node], weights, x, helper.np_dtype_to_tensor_dtype(x.dtype))


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((96,), {}),
        ((2, 5, 70), {"zeros": "packed", "bias": True}),
        ((3, 64), {"zeros": "float", "block": 16}),
        ((1, 200), {"bits": 8, "block": 64}),
        ((9, 96), {"bits": 8, "zeros": "packed"}),
    ],
)
def test_products(tmp_path, shape, settings):
    x = normal(*shape)
    check(product(tmp_path, x, **settings), x, "BlockMatMul")


def test_half_precision_scales(tmp_path):
    x = normal(3, 64).astype(np.float16)
    check(product(tmp_path, x), x, "BlockMatMul", 2e-3)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [1, 20])
def test_the_input_is_rounded_only_where_that_is_allowed(tmp_path, bits, rows):
    x = normal(rows, 256)
    for level, wish, rounds in [(0, "file", 0), (4, "file", 1), (0, "int8", 1), (4, "float32", 0)]:
        file = product(tmp_path, x, bits, zeros="packed", accuracy_level=level)
        exact = run_tandem(file, x, tmp_path, "--devices", "reference")
        option = ["--plugin-option", f"cpu.block_inputs={wish}"]
        error = relative_error(run_tandem(file, x, tmp_path, "--devices", "cpu", *option), exact)
        assert 1e-3 < error < 0.01 if rounds else error < 1e-5


@pytest.mark.parametrize("device", ["opencl", "vulkan"])
def test_gpus_in_both_precisions(tmp_path, device):
    for rows, precision, tolerance in [(1, "f32", 1e-5), (19, "f32", 1e-5), (9, "f16", 2e-3)]:
        x = normal(rows, 72)
        file = product(tmp_path, x, zeros="packed", bias=True)
        actual = run_tandem(file, x, tmp_path, "--devices", device, "--precision", precision)
        assert relative_error(actual, in_onnx_runtime(file, x)) < tolerance


def test_an_export_keeps_the_blocks(tmp_path):
    x = normal(3, 96)
    file, copy = product(tmp_path, x, zeros="packed"), tmp_path / "copy.onnx"
    tandem("export", file, copy, "--dim", "rows=3")
    assert [node.op_type for node in onnx.load(copy).graph.node] == ["MatMulNBits"]
    assert np.array_equal(in_onnx_runtime(copy, x), in_onnx_runtime(file, x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"bits": 2}, "2 bits"), ({"N": 20}, "its weights are"), ({"block_size": -8}, "block_size")],
)
def test_bad_products_are_refused(tmp_path, settings, message):
    result = attempt(BIN / "tandem", "plan", product(tmp_path, normal(1, 64), **settings))
    assert result.returncode != 0
    assert message in result.stderr


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("element_type", "bits"),
    [(TensorProto.UINT8, 4), (TensorProto.UINT8, 8), (TensorProto.INT4, 4), (TensorProto.UINT4, 4)],
)
def test_gathers(tmp_path, element_type, bits, has_zeros):
    per_element = 8 // bits if element_type == TensorProto.UINT8 else 1
    weights = {"w": integers("w", element_type, 19, 64 // per_element), "s": scales(19, 4)}
    if has_zeros:
        weights["z"] = integers("z", element_type, 19, 4 // per_element)
    inputs = ["w", "x", *list(weights)[1:]]
    node = helper.make_node(
        "GatherBlockQuantized", inputs, ["y"], domain=MICROSOFT, bits=bits, block_size=16
    )
    x = np.array([[0, 18, -2]])
    check(save(tmp_path, [node], weights, x), x, "BlockGather")


@pytest.mark.parametrize("element_type", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8])
@pytest.mark.parametrize(
    ("reader", "axis", "block", "scale_shape", "operator"),
    [
        ("MatMul", 0, 16, (3, 41), "BlockMatMul"),
        ("Gemm", 1, 32, (41, 2), "BlockMatMul"),
        ("Gather", 1, 16, (41, 3), "BlockGather"),
        ("MatMul", 1, 0, (41,), None),
        ("MatMul", 1, 16, (41, 3), "MatMul"),
        ("MatMul", 0, 5, (9, 41), "MatMul"),
    ],
)
def test_dequantised_weights(tmp_path, element_type, reader, axis, block, scale_shape, operator):
    weights = {"w": integers("w", element_type, 41, 41), "s": scales(*scale_shape)}
    if reader != "Gemm":
        weights["z"] = integers("z", element_type, *scale_shape)
    nodes = [
        helper.make_node("DequantizeLinear", list(weights), ["real"], axis=axis, block_size=block)
    ]
    x = np.array([[3, 40]]) if reader == "Gather" else normal(5, 41)
    if reader == "Gemm":
        weights["b"] = normal(41)
        nodes.append(helper.make_node(reader, ["x", "real", "b"], ["y"], transB=1, alpha=0.5))
    else:
        inputs = ["real", "x"] if reader == "Gather" else ["x", "real"]
        nodes.append(helper.make_node(reader, inputs, ["y"]))
    check(save(tmp_path, nodes, weights, x), x, operator)


def test_other_uses_of_4_bit_tensors_are_refused(tmp_path):
    weights = {"s": scales(), "z": integers("z", TensorProto.INT4)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    result = attempt(BIN / "tandem", "plan", save(tmp_path, nodes, weights, normal(4)))
    assert result.returncode != 0
    assert "has 4 bits" in result.stderr


def test_tflite_fully_connected(tmp_path):
    m = Maker()
    x, packed, factors = m.input(3, 64), some_bytes(8, 32), scales(8, 2, dtype=np.float16)
    stored, bias = m.operand(packed), m.weights(8)
    blocks = schema.BlockwiseQuantizationT()
    blocks.scales, blocks.zeroPoints, blocks.blockSize = m.operand(factors), -1, 32
    tensor = m.graph.tensors[stored]
    tensor.shape, tensor.type = [8, 64], schema.TensorType.INT4
    tensor.quantization = schema.QuantizationParametersT()
    tensor.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    tensor.quantization.details = blocks
    y = m.op("FULLY_CONNECTED", x, stored, bias, using=options("FullyConnected"))
    m.graph.tensors[y].shape = [3, 8]
    file = tmp_path / "model.tflite"
    m.save(y, file)

    runner = interpreter.Interpreter(str(file))
    runner.allocate_tensors()
    runner.set_tensor(x, m.arrays[0])
    runner.invoke()
    for device in ("reference", "cpu"):
        actual = run_tandem(file, m.arrays[0], tmp_path, "--devices", device)
        assert relative_error(actual, runner.get_tensor(y)) < ROUNDING_ERROR
    assert "BlockMatMul" in operators_of(file)
