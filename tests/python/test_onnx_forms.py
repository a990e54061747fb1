"""Forms of operators that the conformance cases lack, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from programs import relative_error, tandem

RANDOM = np.random.default_rng(0)
IMAGE = (2, 4, 7, 9)
VOLUME = (2, 4, 5, 4, 3)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def weights(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def resizes():
    ways = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    modes = [{"mode": "linear"}, {"mode": "cubic"}] + [{"nearest_mode": r} for r in roundings]
    for way, mode in itertools.product(ways, modes):
        attributes = mode | {"coordinate_transformation_mode": way}
        for sizes in [(14, 27), (13, 4), (3, 1)]:
            yield "Resize", [None, None, ints(2, 4, *sizes)], attributes
        yield "Resize", [None, floats(1, 1, 0.6, 1.7)], attributes
    scales = [None, floats(1, 1, 0.6, 0.4)]
    for mode in ["linear", "cubic"]:
        yield "Resize", scales, {"mode": mode, "antialias": 1, "exclude_outside": 1}
    symmetric = {"mode": "linear", "coordinate_transformation_mode": "half_pixel_symmetric"}
    yield "Resize", scales, symmetric
    for policy in ["not_larger", "not_smaller"]:
        attributes = {"axes": [3, 2], "keep_aspect_ratio_policy": policy}
        yield "Resize", [None, None, ints(18, 21)], attributes


def image_operators():
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield "Pad", [ints(2, 0, 1, 3), None, ints(-1, 2)], {"mode": mode}
    yield "Pad", [ints(0, 1, -2, 1, 0, 0, 3, -1), np.float32(1.5)], {}
    yield "Slice", [ints(-1, 100), ints(-100, 2), ints(3, 2), ints(-2, -1)], {}
    yield "Tile", [ints(1, 2, 1, 3)], {}
    yield "Gather", [ints(-2, -1)], {"axis": 2}
    yield "Gather", [ints(-1, 0, 1)], {"axis": 1}
    yield "GroupNormalization", [weights(4), weights(4)], {"num_groups": 2}
    yield "InstanceNormalization", [weights(4), weights(4)], {}
    yield "LayerNormalization", [weights(7, 9), weights(7, 9)], {"axis": -2}
    yield "Gelu", [], {"approximate": "tanh"}
    yield "Trilu", [np.int64(1)], {"upper": 0}
    for op in ["ReduceL2", "ReduceLogSumExp", "ReduceMin", "ReduceMean"]:
        yield op, [ints(0, -1, 2)], {"keepdims": 0}
    for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        attributes = {"auto_pad": mode, "strides": [2, 3], "group": 2}
        yield "ConvTranspose", [weights(4, 3, 3, 4), weights(6)], attributes
    yield "ConvTranspose", [weights(4, 1, 3, 3)], {"strides": [2, 2], "output_shape": [14, 16]}


def volume_operators():
    window = {"strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 1]}
    yield (
        "Conv",
        [weights(6, 2, 2, 2, 3), weights(6)],
        window | {"group": 2, "dilations": [2, 1, 1]},
    )
    yield "ConvTranspose", [weights(4, 2, 3, 2, 3)], window | {"output_padding": [1, 0, 1]}
    yield "MaxPool", [], window | {"kernel_shape": [3, 2, 2], "ceil_mode": 1}
    yield "AveragePool", [], window | {"kernel_shape": [3, 2, 2], "count_include_pad": 1}
    yield "Resize", [None, floats(1, 1, 2, 2, 2)], {"mode": "linear"}


def legacy_resizes():
    for mode, scales in itertools.product(["nearest", "linear"], [(2, 3), (1.5, 1.7), (0.6, 0.5)]):
        yield "Resize", [floats(1, 1, *scales)], {"mode": mode}


def make_model(opset, shape, layers):
    """Every layer reads the one input, and gives an output."""
    nodes, constants = [], []
    for index, (op, operands, attributes) in enumerate(layers):
        names = ["" if x is None else f"c{index}_{i}" for i, x in enumerate(operands)]
        pairs = zip(operands, names, strict=True)
        constants += [numpy_helper.from_array(np.asarray(x), name) for x, name in pairs if name]
        nodes.append(helper.make_node(op, ["x", *names], [f"y{index}"], **attributes))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    outputs = [
        helper.make_tensor_value_info(n.output[0], onnx.TensorProto.FLOAT, None) for n in nodes
    ]
    graph = helper.make_graph(nodes, "forms", [x], outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


@pytest.mark.parametrize(
    ("opset", "shape", "layers"),
    [
        (19, IMAGE, resizes),
        (21, IMAGE, image_operators),
        (19, VOLUME, volume_operators),
        (10, IMAGE, legacy_resizes),
    ],
)
def test_each_form_matches_also_once_saved(opset, shape, layers, tmp_path):
    model, saved, x = tmp_path / "model.onnx", tmp_path / "saved.onnx", weights(*shape)
    onnx.save(make_model(opset, shape, layers()), model)
    np.save(tmp_path / "x.npy", x)
    tandem("run", model, tmp_path / "x.npy", "--devices", "reference", "--output-dir", tmp_path)
    tandem("export", model, saved)
    onnx.checker.check_model(saved, full_check=True)

    expected, again = (onnxruntime.InferenceSession(f).run(None, {"x": x}) for f in (model, saved))
    wrong = [
        layer
        for index, layer in enumerate(layers())
        for actual in (np.load(tmp_path / f"output_{index}.npy"), again[index])
        if not relative_error(actual, expected[index]) < 1e-5
    ]
    assert not wrong
