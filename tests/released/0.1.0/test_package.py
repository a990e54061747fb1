"""Every public name and argument of the Python package, its pickles and its two programs."""

import concurrent.futures
import dataclasses
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from safetensors.numpy import save_file
from support import CPU, CUSTOM_OUTPUT, Case, scores_of

import tandem

A = np.array([[1, 2, 3]], np.float32)
B = np.array([[4, 6, 8]], np.float32)
RESULTS = [[[5, 8, 11]], [[-3, -4, -5]]]
PROVIDER = "CPUExecutionProvider"


def lists(arrays):
    return [array.tolist() for array in arrays]


def layer_named(plan, name):
    return next(layer for layer in plan.layers if name in [layer.name, *layer.merged])


class PackageCase(Case):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, self.environment))

    def check_classifies(self, model, tolerance=1e-4):
        scores = model(np.load("classifier_input.npy"))
        self.assert_near(scores[0].tolist(), scores_of("a"), tolerance)

    def log_of_loading(self, *arguments, **named):
        with tempfile.TemporaryFile("w+") as log:
            standard_error = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                tandem.load(*arguments, **named)
            finally:
                os.dup2(standard_error, 2)
                os.close(standard_error)
            log.seek(0)
            return log.read()


class Module(PackageCase):
    def test_names(self):
        self.assertRegex(tandem.__version__, r"^\d+\.\d+\.\d+")
        names = """Candidate Device Error GraphOptimizationLevel InferenceSession Layer Model
            NodeArg Offer Partition Plan SessionOptions TensorInfo Transfer devices example_pictures
            get_available_providers load pictures_in set_log_level"""
        self.assertLessEqual(set(names.split()), set(tandem.__all__))
        self.assertTrue(issubclass(tandem.Error, RuntimeError))
        with self.assertRaisesRegex(tandem.Error, "absent.onnx"):
            tandem.load("absent.onnx")

    def test_devices(self):
        self.assertIn(CPU, [device.name for device in tandem.devices()])
        expected = tandem.Device(
            "released-c:1", "released-c", "Written in C", "accelerator", "device", False
        )
        self.assertIn(expected, tandem.devices("plugins.toml"))
        self.assertIn(expected, tandem.devices(config=Path("plugins.toml")))

    def test_pictures(self):
        expected = [Path("pictures", f"{name}.ppm") for name in "abc"]
        self.assertEqual(tandem.pictures_in("pictures"), expected)
        self.assertEqual(tandem.pictures_in(folder=Path("pictures")), expected)
        model = tandem.load("lenet5", devices="cpu")
        self.assertEqual(len(tandem.example_pictures()), 10)
        picture = model.read_picture(tandem.example_pictures()[1])
        self.assertEqual(model.labels[model(picture).argmax()], "Bag")

    def test_log_levels(self):
        self.addCleanup(tandem.set_log_level, level="info")
        config = Path("plugins.toml")
        config.write_text(config.read_text() + "plugins.released-cpp.options.report = true")
        for level in ["debug", "info", "warning", "error", "off"]:
            tandem.set_log_level(level)
            log = self.log_of_loading("custom.onnx", devices="released-cpp", config=config)
            self.assertEqual("compiles" in log, level not in ["error", "off"], level)

    def test_records_by_position_and_by_name(self):
        for record, fields in [
            (tandem.TensorInfo, "name dtype shape scale zero_point"),
            (tandem.Device, "name plugin description kind memory only_when_named"),
            (tandem.Offer, "device ms measured refusal"),
            (tandem.Layer, "name op device reason partition merged warnings offers"),
            (tandem.Partition, "device layers after"),
            (tandem.Transfer, "value source destination bytes method"),
            (tandem.Candidate, "description predicted_ms measured_ms"),
            (tandem.Plan, "layers partitions transfers replicas candidates"),
            (tandem.NodeArg, "name type shape"),
            (
                tandem.SessionOptions,
                "intra_op_num_threads inter_op_num_threads "
                "graph_optimization_level log_severity_level",
            ),
        ]:
            values = {name: number for number, name in enumerate(fields.split())}
            made = record(*values.values())
            self.assertEqual(made, record(**values))
            self.assertEqual({name: getattr(made, name) for name in values}, values)
            self.assertLessEqual(values.items(), dataclasses.asdict(made).items())
        self.assertEqual(tandem.Offer("cpu"), tandem.Offer("cpu", None, False, None))


class Loading(PackageCase):
    def test_forms_of_the_model(self):
        file = Path("classifier.onnx")
        for source in [file, str(file), file.read_bytes()]:
            model = tandem.load(source, devices=["cpu"])
            self.assertIsInstance(model, tandem.Model)
            self.check_classifies(model)
        self.check_classifies(tandem.load(model=file))
        nothing = dict.fromkeys(
            ["weights", "shapes", "pins", "precision", "goal", "threads", "plan", "config"]
        )
        self.check_classifies(tandem.load(file, devices="cpu, reference", **nothing))

    def test_weights_and_shapes(self):
        scores = self.write_lenet_weights()
        model = tandem.load(
            "lenet5", weights="weights", shapes={"input": (2, 1, 28, 28)}, devices="cpu"
        )
        self.assert_near(model(np.zeros((2, 1, 28, 28), np.float32)).ravel().tolist(), scores * 2)
        self.assertEqual(model.labels[:2], ("class 0", "class 1"))

    def test_precision_and_threads(self):
        config = Path("plugins.toml")
        config.write_text(config.read_text() + "plugins.released-cpp.options.report = true")
        for precision in ["f32", "f16", "bf16"]:
            settings = {
                "devices": "released-cpp",
                "precision": precision,
                "threads": 1,
                "config": config,
            }
            log = self.log_of_loading("custom.onnx", **settings)
            self.assertIn(f"compiles polynomial in {precision}", log)
            self.assertIn("has 1 threads", log)

    def test_goals_pins_and_plans(self):
        settings = {"devices": ["cpu", "released-c:1"], "config": "plugins.toml"}
        for goal in ["latency", "throughput", "listed"]:
            model = tandem.load(
                "classifier.onnx", goal=goal, pins={"relu*": "released-c:1"}, **settings
            )
            self.check_classifies(model)
            self.assertEqual(layer_named(model.plan, "relu1").device, "released-c:1")
        model.save_plan("first.toml")
        model.save_plan(file=Path("second.toml"))
        for file in ["first.toml", Path("second.toml")]:
            plan = tandem.load("classifier.onnx", plan=file, **settings).plan
            self.assertEqual(layer_named(plan, "relu1").device, "released-c:1")

    def test_plugins_in_and_out_of_the_process(self):
        config = Path("plugins.toml")
        text = config.read_text()
        for isolate in ["false", "true"]:
            lines = [f"plugins.released-{name}.isolate = {isolate}\n" for name in ["c", "cpp"]]
            config.write_text(text + "".join(lines))
            for device in ["released-c:0", "released-c:1", "released-cpp:0", "released-cpp:1"]:
                model = tandem.load("custom.onnx", devices=device, config=config)
                self.assertEqual(model(np.load("custom_input.npy")).ravel().tolist(), CUSTOM_OUTPUT)

    def test_fallbacks(self):
        config = Path("plugins.toml")
        config.write_text(
            config.read_text() + 'fallback = true\nplugins.released-cpp.options.fault = "fail"'
        )
        model = tandem.load(
            "classifier.onnx", devices="released-cpp:1,cpu", goal="listed", config=config
        )
        self.check_classifies(model)
        self.assertEqual(list(model.fallbacks), ["released-cpp:1"])
        self.assertIn("a planted failure", model.fallbacks["released-cpp:1"])


class Running(PackageCase):
    def test_calls(self):
        model = tandem.load("pair.onnx", devices="cpu")
        for arrays, named in [((A, B), {}), ((A,), {"b": B}), ((), {"b": B, "a": A.tolist()})]:
            outputs = model(*arrays, **named)
            self.assertIsInstance(outputs, tuple)
            self.assertEqual(lists(outputs), RESULTS)
            future = model.submit(*arrays, **named)
            self.assertIsInstance(future, concurrent.futures.Future)
            self.assertEqual(lists(future.result()), RESULTS)
        for outputs in [model.run({"a": A, "b": B}), model.run(inputs={"a": A, "b": B})]:
            self.assertEqual(list(outputs), ["sum", "difference"])
            self.assertEqual(lists(outputs.values()), RESULTS)
        strided = np.ones((3, 2), np.float32).T
        self.assertEqual(model(strided, strided)[0].tolist(), [[2, 2, 2]] * 2)
        self.assertRaises(tandem.Error, model, A)
        self.assertEqual((model.labels, model.fallbacks), ((), {}))

    def test_ports(self):
        model = tandem.load("open.onnx", devices="cpu")
        self.assertEqual(
            model.inputs, (tandem.TensorInfo("x", np.dtype("float32"), ("rows", None), 0, 0),)
        )
        self.assertEqual((model.outputs[0].name, model.outputs[0].dtype), ("y", np.float32))
        model = tandem.load("dequantise.tflite", devices="cpu,reference", goal="listed")
        self.assertEqual(
            model.inputs, (tandem.TensorInfo("bytes", np.dtype("uint8"), (1, 4), 0.5, 3),)
        )
        self.assertEqual(model(np.array([[3, 4, 5, 1]], np.uint8)).tolist(), [[0, 0.5, 1, -1]])

    def test_read_picture(self):
        read = tandem.load("negate.onnx", devices="cpu").read_picture
        pixels = np.load("classifier_input.npy")
        np.testing.assert_array_equal(read("pictures/a.ppm"), pixels)
        found = read(file=Path("pictures/a.ppm"), mean=10, scale=0.25, channel_order="rgb")
        np.testing.assert_allclose(found, (pixels - 10) / 4, atol=1e-4)
        found = read("pictures/a.ppm", mean=[1, 2, 3], scale=(1, 2, 4), channel_order="bgr")
        expected = (pixels[:, ::-1] - [[[1]], [[2]], [[3]]]) * [[[1]], [[2]], [[4]]]
        np.testing.assert_allclose(found, expected, atol=1e-4)
        for name, crop in [("bicubic", "none"), ("bilinear", 0.5)]:
            expected = -np.load(f"wide_{name}_{crop}.npy")
            np.testing.assert_allclose(read("wide.ppm", crop=crop, filter=name), expected, atol=1)

    def test_plan(self):
        devices = "cpu,released-cpp:1,released-cpp:2"
        plan = tandem.load(
            "classifier.onnx", devices=devices, plan="throughput.plan.toml", config="plugins.toml"
        ).plan
        self.assertIsInstance(plan, tandem.Plan)
        conv = layer_named(plan, "norm1")
        self.assertEqual((conv.op, conv.device, conv.warnings), ("Conv", "released-cpp:1", []))
        self.assertIsInstance(conv.reason, str)
        self.assertIn(conv.name, plan.partitions[conv.partition].layers)
        self.assertIn(CPU, [offer.device for offer in conv.offers if offer.refusal is None])
        ends = {(move.source, move.destination, move.method) for move in plan.transfers}
        self.assertIn(("host", "released-cpp:1", "copy"), ends)
        self.assertEqual([len(devices) for devices in plan.replicas], [len(plan.layers)])
        self.assertGreater(plan.candidates[0].predicted_ms, 0)
        self.assertIn("<svg", plan._repr_svg_())


class Sessions(PackageCase):
    def test_runs(self):
        options = tandem.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = tandem.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        feed = {"a": A, "b": B}
        for session in [
            tandem.InferenceSession("pair.onnx"),
            tandem.InferenceSession(Path("pair.onnx"), options, [PROVIDER], [{}]),
            tandem.InferenceSession(
                path_or_bytes=Path("pair.onnx").read_bytes(),
                sess_options=options,
                providers=[(PROVIDER, {})],
                provider_options=None,
            ),
        ]:
            self.assertEqual(lists(session.run(None, feed)), RESULTS)
            self.assertEqual(lists(session.run(["difference", "sum"], feed, None)), RESULTS[::-1])
            outputs = session.run(output_names=["sum"], input_feed=feed, run_options=None)
            self.assertEqual(lists(outputs), RESULTS[:1])
            self.assertEqual(
                session.get_inputs()[1], tandem.NodeArg("b", "tensor(float)", ["rows", 3])
            )
            self.assertEqual([port.name for port in session.get_outputs()], ["sum", "difference"])
            self.assertIn(PROVIDER, session.get_providers())
            self.assertEqual(lists(session.model(A, B)), RESULTS)

    def test_providers_and_levels(self):
        self.assertEqual(tandem.get_available_providers()[-1], PROVIDER)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            providers = [("CUDAExecutionProvider", {"device_id": 0}), "reference", PROVIDER]
            session = tandem.InferenceSession("pair.onnx", providers=providers)
        self.assertEqual(session.get_providers()[-2:], ["reference", PROVIDER])
        self.assertEqual(lists(session.run(None, {"a": A, "b": B})), RESULTS)
        names = ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"]
        self.assertEqual([tandem.GraphOptimizationLevel[name] for name in names], [0, 1, 2, 99])
        self.assertEqual(tandem.SessionOptions(), tandem.SessionOptions(0, 0, 99, -1))


class Pickles(PackageCase):
    """A pickle holds absolute paths. These hold relative ones, so that they load anywhere."""

    def unpickle(self, name):
        return pickle.loads(Path("pickles", f"{name}.pickle").read_bytes())

    def test_a_model_with_every_argument(self):
        model = self.unpickle("model_with_every_argument")
        self.check_classifies(model, 1e-2)
        plan = model.plan
        devices = [
            layer_named(plan, name).device for name in ["conv1", "relu1", "pool1", "softmax"]
        ]
        self.assertEqual(devices, ["released-cpp:1", "released-c:1", CPU, "reference:0"])
        self.assertIn("lacks f16", str(layer_named(plan, "dense").warnings))
        self.assertIn(2 * 3 * 8 * 8 * 4, [move.bytes for move in plan.transfers])

    def test_other_models(self):
        model = self.unpickle("model_of_bytes")
        self.check_classifies(model)
        self.check_classifies(pickle.loads(pickle.dumps(model)))
        scores = self.write_lenet_weights()
        found = self.unpickle("built_in_model")(np.zeros((1, 1, 28, 28), np.float32))
        self.assert_near(found[0].tolist(), scores)

    def test_a_session(self):
        session = self.unpickle("session")
        self.assertEqual(lists(session.run(None, {"a": A, "b": B})), RESULTS)
        self.assertEqual(session.get_providers(), [PROVIDER])

    def test_a_plan(self):
        plan = self.unpickle("plan")
        names = ["shift", "polynomial", "rectify"]
        self.assertEqual([layer.name for layer in plan.layers], names)
        self.assertEqual(plan.partitions, [tandem.Partition("released-c:1", names, [])])
        self.assertEqual(
            plan.transfers[0], tandem.Transfer("x", "host", "released-c:1", 16, "copy")
        )
        self.assertEqual([offer.refusal is None for offer in plan.layers[1].offers], [True, False])
        self.assertIsInstance(plan.candidates[0], tandem.Candidate)
        # It reads every field, those that a later release adds too.
        self.assertEqual(dataclasses.asdict(plan)["replicas"], [])
        self.assertIn("polynomial", plan._repr_svg_())

    def test_values(self):
        values = self.unpickle("values")
        error = values.pop("Error")
        self.assertEqual((type(error), str(error)), (tandem.Error, "a cause"))
        self.assertEqual(
            list(values.values()),
            [
                tandem.TensorInfo("bytes", np.dtype("uint8"), (1, 4), 0.5, 3),
                tandem.Device(
                    "released-c:1", "released-c", "Written in C", "accelerator", "device", False
                ),
                tandem.NodeArg("a", "tensor(float)", ["rows", 3]),
                tandem.SessionOptions(1, 2, tandem.GraphOptimizationLevel.ORT_ENABLE_BASIC, 3),
            ],
        )


class Programs(PackageCase):
    def setUp(self):
        super().setUp()
        self.environment["HF_HUB_OFFLINE"] = "1"

    def test_tandem(self):
        self.classify("--devices cpu")
        words = [sys.executable, "-m", "tandem", "--version"]
        self.assertIn(tandem.__version__, subprocess.check_output(words, text=True))

    def test_fetch_weights(self):
        self.assertIn("--from", self.command("tandem-fetch-weights --help"))
        for name in ["resnet18", "resnet50"]:
            line = f"tandem-fetch-weights {name} weights --from own.safetensors"
            for value, flag, status, kept in [(1, "", 0, 1), (2, "", 1, 1), (3, "--force", 0, 3)]:
                save_file({"fc.weight": np.full(1, value, np.float32)}, "own.safetensors")
                self.command(f"{line} {flag}", status)
                self.assertEqual(np.load(f"weights/cnn_data/{name}_model/fc.weight.npy"), [kept])
        # A ResNet's file is refused, with another status than an unknown name gets.
        for name, status in [("mobilenet_v1", 1), ("inception_v4", 1), ("unknown", 2)]:
            self.command(f"tandem-fetch-weights {name} weights --from own.safetensors", status)
