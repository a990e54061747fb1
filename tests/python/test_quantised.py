"""Quantised models against their home runtimes, and the files that `tandem quantize` writes."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema
from onnxruntime import quantization
from PIL import Image
from programs import (
    ROOT,
    SHARED,
    attempt,
    fetch_weights,
    logits_of,
    relative_error,
    run_onnx_runtime,
    run_tandem,
    succeed,
    tandem,
)
from tflite_models import packed, run_litert
from torch import nn

DATA = SHARED / "data"
PHOTOS = ["grace_hopper.ppm", "chelsea.png", "coffee.png"]
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the real models are absent")
DEVICES = ["reference", "cpu", "opencl"]


def photo(name, side):
    return np.asarray(Image.open(DATA / "images" / name).convert("RGB").resize((side, side)))[None]


def normalised(name):
    pixels = (photo(name, 224) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def on_each_device(model, array, folder):
    results = [run_tandem(model, array, folder, "--devices", device) for device in DEVICES]
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
    return results[0]


def exact_session(model):
    """Without this setting, ONNX Runtime's 8-bit sums saturate on AVX2."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def exact_onnx(model, array):
    session = exact_session(model)
    return session.run(None, {session.get_inputs()[0].name: array})[0]


def operators(model):
    return {
        layer["op"]
        for layer in json.loads(tandem("plan", model, "--json", "--devices=cpu"))["layers"]
    }


@needs_data
@pytest.mark.parametrize("picture", PHOTOS)
@pytest.mark.parametrize(
    ("name", "side"), [("mobilenet_v1_0.25_128_quant", 128), ("tf2_mobilenet_v2_1.0_224_ptq", 224)]
)
def test_a_tflite_classifier_gives_litert_s_class(name, side, picture, tmp_path):
    model, array = DATA / "tflite" / f"{name}.tflite", photo(picture, side)
    assert on_each_device(model, array, tmp_path).argmax() == run_litert(model, [array])[0].argmax()


@needs_data
@pytest.mark.parametrize(("picture", "expected"), [("no_person", 0), ("person", 1)])
def test_the_person_detector_gives_its_publisher_s_class(picture, expected, tmp_path):
    array = np.asarray(Image.open(DATA / "reference" / f"{picture}.pgm")).view(np.int8)
    scores = on_each_device(DATA / "tflite/person_detect.tflite", array[None, :, :, None], tmp_path)
    assert scores.argmax() == expected


@needs_data
@pytest.mark.parametrize("picture", PHOTOS)
def test_shufflenet_gives_onnx_runtime_s_class(picture, tmp_path):
    model, array = DATA / "onnx/shufflenet-v2-12-int8.onnx", normalised(picture)
    assert "Conv" not in operators(model)
    assert on_each_device(model, array, tmp_path).argmax() == exact_onnx(model, array).argmax()


@needs_data
def test_int8_weights_in_a_float_graph_agree_with_litert(tmp_path):
    model = DATA / "tflite/kws_ref_model_float32.tflite"
    for seed in range(5):
        array = np.random.default_rng(seed).normal(0, 3, (1, 49, 10, 1)).astype(np.float32)
        expected = logits_of(run_litert(model, [array])[0])
        for device in DEVICES:
            actual = logits_of(run_tandem(model, array, tmp_path, "--devices", device))
            assert actual.argmax() == expected.argmax()
            # Each side rounds the layers' inputs to 8 bits in its own way.
            assert relative_error(actual, expected) < 3e-2


def within_a_step(model, arrays, expected, folder):
    files = [folder / f"{i}.npy" for i in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    tandem("run", model, *files, "--output-dir", folder, "--devices=cpu")
    return abs(np.load(folder / "output_0.npy").astype(float) - expected).max() <= 1


@needs_data
@pytest.mark.parametrize(
    "name",
    [
        "mobilenet_v1_0.25_128_quant",
        "tf2_mobilenet_v2_1.0_224_ptq",
        "person_detect",
        "movenet_lightning_ptq",
    ],
)
def test_each_layer_is_within_a_step_of_litert_s_reference_kernel(name, tmp_path):
    model = schema.ModelT.InitFromPackedBuf((DATA / "tflite" / f"{name}.tflite").read_bytes())
    graph = model.subgraphs[0]
    for tensor in graph.tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantizedDimension = 0  # Or LiteRT refuses the person detector.
    runner = interpreter.Interpreter(
        model_content=packed(model),
        experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    runner.allocate_tensors()
    port = runner.get_input_details()[0]
    _, side, _, channels = port["shape"]
    runner.set_tensor(port["index"], photo(PHOTOS[0], side)[..., :channels].astype(port["dtype"]))
    runner.invoke()
    for operator in list(graph.operators):
        graph.operators, graph.outputs = [operator], operator.outputs
        graph.inputs = [
            i
            for i in dict.fromkeys(operator.inputs)
            if model.buffers[graph.tensors[i].buffer].data is None
        ]
        (tmp_path / "layer.tflite").write_bytes(packed(model))
        arrays = [runner.get_tensor(i) for i in graph.inputs]
        expected = runner.get_tensor(operator.outputs[0])
        assert within_a_step(tmp_path / "layer.tflite", arrays, expected, tmp_path), graph.tensors[
            operator.outputs[0]
        ].name


@needs_data
def test_each_integer_layer_of_shufflenet_is_within_a_step_of_the_onnx_definition(tmp_path):
    model = onnx.load(DATA / "onnx/shufflenet-v2-12-int8.onnx")
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [node for node in model.graph.node if node.op_type.startswith("QLinear")]
    names = sorted({name for node in layers for name in (node.input[0], node.output[0])})
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = exact_session(model.SerializeToString()).run(names, {"input": normalised(PHOTOS[0])})
    values = dict(zip(names, results, strict=True))
    assert len(layers) == 58
    for node in layers:
        x, y = node.input[0], node.output[0]
        ports = [
            [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.UINT8, values[n].shape)]
            for n in (x, y)
        ]
        alone = onnx.helper.make_graph(
            [node], "layer", *ports, [weights[n] for n in set(node.input[1:])]
        )
        onnx.save(
            onnx.helper.make_model(alone, opset_imports=model.opset_import), tmp_path / "1.onnx"
        )
        assert within_a_step(tmp_path / "1.onnx", [values[x]], values[y], tmp_path), node.name


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, 1, 1, groups=16), nn.ReLU6(), nn.Conv2d(16, 16, 1)
        )
        self.side = nn.Sequential(nn.Conv2d(16, 9, 1), nn.Sigmoid())
        self.head = nn.Sequential(
            nn.AvgPool2d(2),
            nn.Conv2d(25, 40, 1),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(40, 30),
        )

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.cat([x + self.block(x), self.side(x)], 1))


class Samples(quantization.CalibrationDataReader):
    def __init__(self, arrays):
        self.feeds = iter({"x": array} for array in arrays)

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture
def branches(tmp_path):
    torch.manual_seed(0)
    example = (torch.zeros(1, 3, 32, 32),)
    torch.onnx.export(
        Branches().eval(), example, tmp_path / "f.onnx", input_names=["x"], dynamo=False
    )
    return tmp_path / "f.onnx", np.random.default_rng(0).normal(size=(8, 1, 3, 32, 32)).astype("f")


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("types", ["QUInt8 QInt8", "QInt8 QInt8", "QUInt8 QUInt8"])
def test_each_form_that_onnx_runtime_writes_runs_in_integers(
    form, types, per_channel, branches, tmp_path
):
    original, arrays = branches
    model = tmp_path / "q.onnx"
    activations, weights = (quantization.QuantType[name] for name in types.split())
    quantization.quantize_static(
        original,
        model,
        Samples(arrays),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        activation_type=activations,
        weight_type=weights,
    )
    assert not operators(model) & {"Conv", "Gemm", "MatMul", "Add", "AveragePool"}
    is_all_signed = form == "QOperator" and activations == quantization.QuantType.QInt8
    expected = (run_onnx_runtime if is_all_signed else exact_onnx)(model, arrays[0])
    step = np.diff(np.unique(expected)).min()
    assert abs(on_each_device(model, arrays[0], tmp_path) - expected).max() <= 1.001 * step


def test_dynamic_quantisation_runs_in_integers(branches, tmp_path):
    original, arrays = branches
    model = tmp_path / "q.onnx"
    quantization.quantize_dynamic(original, model, weight_type=quantization.QuantType.QUInt8)
    assert not operators(model) & {"Conv", "Gemm", "MatMul"}
    for device in ["cpu,reference", "opencl,reference"]:
        actual = run_tandem(model, arrays[0], tmp_path, "--devices", device)
        assert relative_error(actual, exact_onnx(model, arrays[0])) < 1e-3


@pytest.mark.parametrize("flags", [[], ["--signed"]])
def test_quantised_lenet_keeps_its_accuracy_and_runs_in_onnx_runtime(flags, tmp_path):
    succeed(sys.executable, ROOT / "examples/lenet5/unpack_test_set.py", tmp_path)
    model = tmp_path / "lenet.onnx"
    tandem("quantize", "lenet5", ROOT / "examples/lenet5/samples", model, *flags)
    onnx.checker.check_model(model, full_check=True)
    before, after = (
        json.loads(tandem("validate", name, tmp_path / "list.txt", "--json", "--devices=cpu"))
        for name in ("lenet5", model)
    )
    assert after["scored"] == 10_000
    assert after["top1"] > before["top1"] - 0.01
    bag = np.asarray(Image.open(ROOT / "examples/lenet5/samples/bag.png"), np.float32)[None, None]
    assert run_onnx_runtime(model, bag).argmax() == 8
    assert abs(run_tandem(model, bag, tmp_path) - exact_onnx(model, bag)).max() < 1e-3


@needs_data
@pytest.mark.parametrize("network", ["resnet18", "resnet50"])
def test_a_trained_resnet_keeps_its_class_in_8_and_16_bits(network, tmp_path):
    result = fetch_weights(network, tmp_path)
    if "cannot download" in result.stderr:
        pytest.skip(result.stderr.strip())
    array = normalised("chelsea.png")
    weights = ["--weights", tmp_path]
    exact = logits_of(run_tandem(network, array, tmp_path, *weights, "--devices=cpu"))
    for device, precision, bound in [
        ("cpu", "bf16", 3e-2),
        ("cpu", "f16", 1e-2),
        ("opencl", "f16", 1e-2),
    ]:
        options = [*weights, "--devices", device, "--precision", precision]
        reduced = logits_of(run_tandem(network, array, tmp_path, *options))
        assert relative_error(reduced, exact) < bound
        assert reduced.argmax() == exact.argmax()

    model = tmp_path / "q.onnx"
    tandem("quantize", network, DATA / "images", model, *weights)
    assert not operators(model) & {"Conv", "Gemm", "Add", "Relu"}
    assert run_tandem(model, array, tmp_path, "--devices=cpu").argmax() == exact.argmax()
    assert exact_onnx(model, array).argmax() == exact.argmax()
    again = attempt(
        ROOT / "build/bin/tandem", "quantize", model, DATA / "images", tmp_path / "2.onnx"
    )
    assert "quantised already" in again.stderr
