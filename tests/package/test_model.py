import asyncio
import concurrent.futures
import gc
import os
import pickle
import sys
import threading
import time
import weakref
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from models import one_layer, run_script, save_model, succeed
from PIL import Image

import tandem

A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.full((2, 3), 10, np.float32)
IDENTITY = np.eye(256, dtype=np.float32)


@pytest.mark.parametrize("pins", [{}, {"conv*": "opencl"}])
def test_the_example_is_classified(pins):
    model = tandem.load("lenet5", pins=pins)
    pictures = tandem.example_pictures()
    labels = [model.labels[model(model.read_picture(file)).argmax()] for file in pictures]
    assert len(labels) == 10
    assert [label.lower().replace(" ", "-") for label in labels] == [file.stem for file in pictures]
    assert (model.plan.layers[0].device == "opencl:0") or not pins


def test_a_size_may_depend_on_data(tmp_path):
    nodes = [
        onnx.helper.make_node("Relu", ["x"], ["positive"]),
        onnx.helper.make_node("NonZero", ["positive"], ["places"]),
        onnx.helper.make_node("Transpose", ["places"], ["y"]),
    ]
    ports = {"x": ("f", [2, 3])}, {"y": ("int64", ["count", 2])}
    model = tandem.load(save_model(tmp_path / "find.onnx", nodes, *ports), devices="cpu")
    assert model.outputs[0].shape == ("count", 2)
    assert [layer.device == "host" for layer in model.plan.layers] == [False, True, False]
    for x in (A, A - 3, A - 9):
        for y in (model(x), model.submit(x).result(), pickle.loads(pickle.dumps(model))(x)):
            np.testing.assert_array_equal(y, np.argwhere(x > 0), strict=True)


def test_inputs_come_by_position_or_name(sum_and_difference):
    model = tandem.load(sum_and_difference)
    for outputs in (
        model(A, B),
        model(A, **{"b:0": B}),
        model.submit(**{"b:0": B, "a": A}).result(),
        tuple(model.run({"b:0": B, "a": A}).values()),
        model(A.tolist(), [[10] * 3] * 2),
    ):
        np.testing.assert_array_equal(outputs, (A + B, A - B), strict=True)
    assert model.inputs[1] == tandem.TensorInfo("b:0", np.dtype("float32"), ("batch", 3), 0, 0)
    assert [(port.name, port.shape) for port in model.outputs] == [
        ("sum", ("batch", 3)),
        ("difference", ("batch", 3)),
    ]


@pytest.mark.parametrize("devices", ["cpu", "opencl"])
def test_any_layout_gives_the_same_result(sum_and_difference, tmp_path, devices):
    model = tandem.load(sum_and_difference, devices=devices)
    np.save(tmp_path / "a.npy", A)
    for array in (
        np.asfortranarray(A),
        np.repeat(A, 2, axis=1)[:, ::2],
        A[::-1].copy()[::-1],
        A.astype(">f4"),
        np.frombuffer(b"\0" + A.tobytes(), np.float32, offset=1).reshape(2, 3),
        np.load(tmp_path / "a.npy", mmap_mode="r"),
    ):
        np.testing.assert_array_equal(model(array, np.broadcast_to(B[0], (2, 3)))[0], A + B)


@pytest.mark.parametrize("element", ["float16", "float64", "uint8", "int32", "int64", "bool"])
@pytest.mark.parametrize("shape", [[], [2, 3]])
def test_element_types_come_back(tmp_path, element, shape):
    array = (A if shape else np.array(5)).astype(element)
    result = tandem.load(one_layer(tmp_path, "Identity", element, shape))(array)
    np.testing.assert_array_equal(result, array, strict=True)
    assert not np.shares_memory(result, array)


def test_bfloat16_is_seen_as_float32(tmp_path):
    model = tandem.load(one_layer(tmp_path, "Neg", onnx.TensorProto.BFLOAT16, [2, 3]))
    np.testing.assert_array_equal(model(A), -A, strict=True)


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ((A.astype(float), B), {}, "input 'a' must be float32, but is float64"),
        ((A, B.T), {}, "input 'b:0' must be float32 <batch>x3, but is float32 3x2"),
        ((A, B[[0, 1, 0]]), {}, "layer 'add'.*2x3.*3x3"),
        ((A, "cat.png"), {}, "input 'b:0' must be float32, but is <U7"),
        ((A, None), {}, "input 'b:0' must be float32, but is object"),
        ((A, [[1], [2, 3]]), {}, "input 'b:0' is not an array of float32"),
        ((A,), {}, "inputs are 'a', 'b:0', but it was given 1 by position"),
        ((A, B, B), {}, "given 3 by position"),
        ((A,), {"a": B}, "given 1 by position, 'a'"),
        ((), {"a": A, "b": B}, "given 'a', 'b'"),
    ],
)
def test_wrong_inputs_are_named(sum_and_difference, arrays, named, message):
    model = tandem.load(sum_and_difference)
    for call in (model, model.submit):
        with pytest.raises(tandem.Error, match=message):
            call(*arrays, **named)


def test_a_list_is_never_cut_to_fit_integers(tmp_path):
    model = tandem.load(one_layer(tmp_path, "Identity", "uint8", [2]))
    assert model([1, 255]).tolist() == [1, 255]
    for values in ([1, 256], [-1, 0], [0.5, 1]):
        with pytest.raises(tandem.Error, match="input 'x'"):
            model(values)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("lenet", {}, "neither a file nor a built-in network: lenet5"),
        ("absent.onnx", {}, "absent.onnx"),
        (os.fsdecode(b"/absent-\xff.onnx"), {}, r"absent-\\xff.onnx"),
        (b"not a model", {}, "model given as bytes"),
        ("lenet5", {"devices": ["cuda"]}, "cuda"),
        ("lenet5", {"devices": []}, "devices is empty"),
        ("lenet5", {"pins": {"nothing*": "cpu"}}, r"nothing\*"),
        ("lenet5", {"precision": "fp16"}, "one of f32, f16, bf16, but is 'fp16'"),
        ("lenet5", {"goal": "speed"}, "one of latency, throughput, listed"),
        ("lenet5", {"threads": -1}, "threads must be 0 or more"),
        ("lenet5", {"shapes": {"x": [1]}}, "the inputs are: input"),
        ("lenet5", {"config": "absent.toml"}, "absent.toml"),
    ],
)
def test_a_failed_load_says_why(model, options, message):
    with pytest.raises(tandem.Error, match=message):
        tandem.load(model, **options)


def test_arguments_override_a_config(tmp_path):
    config = tmp_path / "tandem.toml"
    config.write_text('version = 1\ndevices = ["reference"]\n')
    assert tandem.load("lenet5", config=config).plan.layers[0].device == "reference:0"
    model = tandem.load("lenet5", config=config, devices="opencl, cpu", goal="listed")
    assert model.plan.layers[0].device == "opencl:0"
    assert model.fallbacks == {}
    assert {"reference:0", "opencl:0"} <= {device.name for device in tandem.devices(config)}


def test_the_precision_reaches_the_plan():
    plan = tandem.load("lenet5", devices="reference", precision="bf16").plan
    assert "bf16" in " ".join(plan.layers[0].warnings)


def test_dense_arrays_are_not_copied(tmp_path):
    """The only large allocation of a run is its result."""
    file = one_layer(tmp_path, "Relu", "float32", [1 << 25])
    growth = run_script(
        """if True:
        import re, sys, numpy, tandem
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        model = tandem.load(sys.argv[1], devices="cpu")
        array = numpy.ones(1 << 25, "float32")
        before = peak()
        assert model(array)[-1] == 1 and model.submit(array).result()[-1] == 1
        print((peak() - before) * 1024 / array.nbytes)""",
        file,
    )
    assert 0.9 < float(growth) < 1.5


def test_results_outlive_their_model(sum_and_difference):
    result = tandem.load(sum_and_difference)(A, B)[0]
    future = tandem.load(sum_and_difference).submit(A.copy(), B.copy())
    gc.collect()
    result += 1
    np.testing.assert_array_equal(result, future.result()[0] + 1)


def test_a_run_releases_the_gil(slow_file):
    model = tandem.load(slow_file, devices="reference")
    finished = threading.Event()
    runner = threading.Thread(target=lambda: (model(IDENTITY), finished.set()))
    interval = sys.getswitchinterval()
    # Now a thread gives up the GIL only by choice, and start() cannot return until it does.
    sys.setswitchinterval(1000)
    try:
        runner.start()
        ran_meanwhile = not finished.is_set()
    finally:
        sys.setswitchinterval(interval)
    runner.join()
    assert ran_meanwhile and finished.is_set()


def test_threads_and_futures_keep_their_own_results(sum_and_difference):
    model = tandem.load(sum_and_difference, goal="throughput")
    futures = [model.submit(A + i, B) for i in range(200)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        direct = list(pool.map(lambda i: model(A + i, B), range(200)))
    assert not concurrent.futures.wait(futures).not_done
    for i in range(200):
        np.testing.assert_array_equal(futures[i].result()[0], A + i + B)
        np.testing.assert_array_equal(direct[i][0], A + i + B)

    async def awaited():
        return await asyncio.wrap_future(model.submit(A, B))

    np.testing.assert_array_equal(asyncio.run(awaited())[1], A - B)


def test_a_future_lets_go_of_its_inputs(sum_and_difference):
    array = A.copy()
    held = weakref.ref(array)
    future = tandem.load(sum_and_difference).submit(array, B)
    del array
    future.result()
    for _ in range(1000):
        if held() is None:
            break
        time.sleep(0.01)
    assert held() is None


def test_a_request_can_be_cancelled(slow_file):
    model = tandem.load(slow_file, devices="reference")
    first, second = model.submit(IDENTITY), model.submit(IDENTITY)
    assert second.cancel()
    assert not concurrent.futures.wait([first, second], timeout=600).not_done
    np.testing.assert_array_equal(first.result(), IDENTITY)
    with pytest.raises(concurrent.futures.CancelledError):
        second.result()


def test_exit_waits_for_submitted_requests(slow_file):
    script = """if True:
        import sys, numpy, tandem
        future = tandem.load(sys.argv[1], devices="reference").submit(numpy.eye(256, dtype="f"))
        future.add_done_callback(lambda done: print(done.result().sum()))"""
    assert run_script(script, slow_file) == "256.0\n"


def test_the_plan_is_data_and_can_be_followed(tmp_path):
    model = tandem.load("lenet5", pins={"*": "cpu", "conv2": "opencl"})
    plan = model.plan
    assert [part.after for part in plan.partitions] == [[], [0], [1]]
    assert plan.partitions[1] == tandem.Partition("opencl:0", ["conv2"], [0])
    assert [(move.source, move.destination) for move in plan.transfers] == [
        ("host", "opencl:0"),
        ("opencl:0", "host"),
    ]
    assert "1 on opencl:0" in repr(plan)
    model.save_plan(tmp_path / "plan.toml")
    assert tandem.load("lenet5", plan=tmp_path / "plan.toml").plan.partitions == plan.partitions


def test_names_stay_text_in_the_drawing(tmp_path):
    file = one_layer(tmp_path, "Relu", "float32", [4], name='<script>"é" &\x01')
    svg = ElementTree.fromstring(tandem.load(file, devices="opencl").plan._repr_svg_())
    texts = [text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")]
    assert texts == ["opencl:0", '<script>"é" & ']


def test_open_dimensions_need_shapes_for_a_picture(tmp_path):
    file = one_layer(tmp_path, "Relu", "float32", [None, 3, "height", None])
    model = tandem.load(file)
    assert model.inputs[0].shape == (None, 3, "height", None)
    assert model(np.ones((2, 3, 4, 5), np.float32)).shape == (2, 3, 4, 5)
    assert [layer.name for layer in model.plan.layers] == ["layer"]
    with pytest.raises(tandem.Error, match="`shapes`"):
        model.read_picture(tandem.example_pictures()[0])


def test_pictures_follow_the_settings(tmp_path):
    Image.new("RGB", (9, 7), (10, 20, 30)).save(tmp_path / "flat.png")
    file = one_layer(tmp_path, "Relu", "float32", [None, 3, None, None])
    model = tandem.load(file, shapes={"x": np.array([8, 3, 2, 2])})
    picture = model.read_picture(
        tmp_path / "flat.png", mean=[1, 2, 3], scale=0.5, channel_order="bgr", crop=0.9
    )
    assert picture.shape == (1, 3, 2, 2)
    assert picture[0, :, 1, 1].tolist() == [14.5, 9, 3.5]
    for wrong in ({"mean": [1, 2]}, {"crop": 2}, {"filter": "nearest"}):
        with pytest.raises(tandem.Error, match=next(iter(wrong))):
            model.read_picture(tmp_path / "flat.png", **wrong)


def test_an_isolated_plugin_finds_its_host(tmp_path):
    config = tmp_path / "tandem.toml"
    config.write_text("version = 1\n[plugins.cpu]\nisolate = true\n")
    model = tandem.load("lenet5", config=config, devices="cpu")
    assert model.labels[model(model.read_picture(tandem.example_pictures()[1])).argmax()] == "Bag"


def test_the_types_catch_a_misuse(tmp_path):
    (tmp_path / "use.py").write_text(
        "import tandem\n"
        "model = tandem.load('lenet5', goal='throughput')\n"
        "name: str = model.plan.layers[0].device\n"
        "tandem.load('lenet5', goal='speed')  # type: ignore[arg-type]\n"
    )
    # Strict mode also fails on an `ignore` that was not needed.
    assert "Success" in succeed(sys.executable, "-m", "mypy", "--strict", "use.py", cwd=tmp_path)
    assert (Path(tandem.__file__).parent / "lib" / "_native.pyi").exists()


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_goes_in_and_out_without_a_copy(sum_and_difference):
    model = tandem.load(sum_and_difference, devices="cpu")
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert np.shares_memory(tandem._arrays.dense_array(OnlyDLPack(a), model.inputs[0]), a)
    total, _ = model(OnlyDLPack(a), a[::-1].__dlpack__())
    assert total.tolist() == [[3, 5, 7]] * 2
    assert np.shares_memory(np.from_dlpack(OnlyDLPack(total)), total)
    with pytest.raises(tandem.Error, match="input 'a' must be float32, but is int32"):
        model(OnlyDLPack(a.astype(np.int32)), a)
    used = a.__dlpack__()
    model(used, a)
    with pytest.raises(tandem.Error, match="input 'a' is not an array"):
        model(used, a)
