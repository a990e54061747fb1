"""Named dimensions, cuts, and profiling, verifying and quantising."""

import pickle

import numpy as np
import pytest
from models import run_script, save_model
from onnx import helper

import tandem


@pytest.fixture(scope="module")
def two_products(tmp_path_factory):
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("MatMul", ["x", "v"], ["hidden"], name="first"),
        helper.make_node("Relu", ["hidden"], ["active"], name="relu"),
        helper.make_node("MatMul", ["active", "w"], ["y"], name="second"),
    ]
    weights = {name: random.standard_normal((16, 16), "f") for name in "vw"}
    port = (np.float32, ["batch", "sequence", 16])
    file = tmp_path_factory.mktemp("products") / "products.onnx"
    return save_model(file, nodes, {"x": port}, {"y": port}, weights)


def sentence(length, seed=0):
    return np.random.default_rng(seed).standard_normal((1, length, 16), "f")


def test_precisions_are_chosen_within_an_error(two_products):
    samples = [sentence(4, 1), (sentence(7, 2),)]
    exact = tandem.load(two_products, devices="cpu", adapt=False)
    model = tandem.load(two_products, devices="cpu", max_error=2e-2, samples=samples)
    report = pickle.loads(pickle.dumps(model)).plan.accuracy
    assert exact.plan.accuracy is None
    assert [option.layer for option in report.options if option.chosen] == ["first", "second"]
    assert all(option.error > 0 for option in report.options if option.precision == "int8")
    error = np.linalg.norm(model(samples[0]) - exact(samples[0]))
    assert error <= 2e-2 * np.linalg.norm(exact(samples[0]))


def test_memory_is_limited(two_products):
    with pytest.raises(tandem.Error, match="limit of 1024 bytes"):
        tandem.load(two_products, devices="cpu", memory={"cpu": "1K"}, shapes={"x": (1, 4, 16)})


def test_dimensions_are_fixed_or_limited(two_products):
    model = tandem.load(two_products, devices="cpu", dimensions={"batch": 1, "sequence": (2, 5)})
    assert model.inputs[0].shape == model.outputs[0].shape == (1, "sequence", 16)
    assert model(sentence(5)).shape == (1, 5, 16)
    with pytest.raises(tandem.Error, match=r"sequence=6, but `dimensions` allows only 2\.\.5"):
        model(sentence(6))


@pytest.mark.parametrize(
    ("dimensions", "message"),
    [
        ({"length": 3}, "dimensions are: batch, sequence"),
        ({"sequence": (5, 2)}, "the smaller first"),
        ({"sequence": range(1, 5)}, "a size or a pair"),
        ({"sequence": 2.5}, "a size or a pair"),
        ({"sequence": 2**70}, "a size or a pair"),
    ],
)
def test_wrong_dimensions_are_refused(two_products, dimensions, message):
    with pytest.raises(tandem.Error, match=message):
        tandem.load(two_products, dimensions=dimensions)


def test_a_message_about_many_inputs_names_the_missing_one(tmp_path):
    ports = {f"past.{i}": (np.float32, [1]) for i in range(60)}
    nodes = [helper.make_node("Sum", list(ports), ["y"])]
    file = save_model(tmp_path / "many.onnx", nodes, ports, {"y": (np.float32, [1])})
    with pytest.raises(tandem.Error, match=r"^.{0,200}; it lacks 'past\.41'$"):
        tandem.load(file, devices="cpu").run({name: [1] for name in ports if name != "past.41"})


def test_the_parts_of_a_model_make_up_the_whole(two_products):
    whole = tandem.load(two_products, devices="cpu")
    front = tandem.load(two_products, devices="cpu", outputs="active")
    back = tandem.load(two_products, devices="cpu", inputs=["active"])
    for length in (3, 4):
        x = sentence(length)
        np.testing.assert_allclose(back(active=front(x)), whole(x), rtol=1e-5, atol=1e-5)


def test_a_pickle_keeps_dimensions_and_cuts(two_products):
    model = tandem.load(two_products, devices="cpu", dimensions={"sequence": 3}, outputs="hidden")
    text = """if True:
        import pickle, sys
        model = pickle.loads(bytes.fromhex(sys.argv[1]))
        print(model.inputs[0].shape, model.outputs[0].name)"""
    assert run_script(text, pickle.dumps(model).hex()) == "('batch', 3, 16) hidden\n"


def test_profile_and_verify_take_an_open_model(two_products):
    model = tandem.load(two_products, devices="cpu")
    steps = tandem.profile(model, sentence(4))
    assert [name for step in steps for name in step.layers] == ["first", "relu", "second"]
    assert sum(step.work for step in steps) >= 2 * 2 * 4 * 16 * 16

    verdict = tandem.verify(model, {"x": sentence(4)})
    assert verdict and verdict.tolerance == 1e-4 and len(verdict.layers) == 3
    exact = tandem.verify(model, sentence(4), tolerance=0)
    assert not exact and exact.first_difference == "first"


@pytest.mark.parametrize("signed", [False, True])
def test_quantize(two_products, tmp_path, signed):
    model = tandem.load(two_products, devices="cpu")
    file = tmp_path / "bytes.onnx"
    tandem.quantize(model, (sentence(4, seed) for seed in range(3)), file, signed=signed)
    quantized = tandem.load(file, devices="cpu")
    assert quantized.inputs[0].shape == (1, 4, 16)
    errors = tandem.quantization_errors(quantized, model, sentence(4))
    assert list(errors) == ["x", "active", "y"]
    assert all(0 < error < 0.03 for error in errors.values())

    with pytest.raises(tandem.Error, match="at least one sample"):
        tandem.quantize(model, [], file)
    with pytest.raises(tandem.Error, match="must be float32 1x4x16"):
        tandem.quantize(model, [sentence(4), sentence(5)], file)


def test_quantize_weights(tmp_path):
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((64, 64), "f")}
    port = (np.float32, ["rows", 64])
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    source = save_model(tmp_path / "float.onnx", nodes, {"x": port}, {"y": port}, weights)
    x = random.standard_normal((3, 64), "f")
    expected = x @ weights["w"]
    for bits, least, most in [(4, 0.05, 0.12), (8, 0, 0.015)]:
        tandem.quantize_weights(source, tmp_path / "blocks.onnx", bits=bits)
        y = tandem.load(tmp_path / "blocks.onnx", devices="cpu")(x)
        assert least < np.linalg.norm(y - expected) / np.linalg.norm(expected) < most
    with pytest.raises(tandem.Error, match="4 or 8 bits"):
        tandem.quantize_weights(source, tmp_path / "blocks.onnx", bits=3)
