"""Plugins that were built for this release."""

from support import CPU, CUSTOM_OUTPUT, PLUGINS, Case, needs_child_processes

CPP_DEVICES = ["released-cpp:0", "released-cpp:1", "released-cpp:2"]
C_DEVICES = ["released-c:0", "released-c:1"]


class InProcess(Case):
    options = f"{PLUGINS} --goal listed"
    is_isolated = False

    def test_devices(self):
        report = self.tandem(f"devices {self.options} --plugin-option released-cpp.label=mine")
        found = {device["name"]: device for device in report["devices"]}
        own = [found[name] for name in C_DEVICES + CPP_DEVICES]
        self.assertEqual([one["kind"] for one in own], ["cpu", "accelerator"] * 2 + ["gpu"])
        self.assertEqual([one["only_when_named"] for one in own], [False] * 4 + [True])
        if not self.is_isolated:
            self.assertEqual([one["memory"] for one in own], ["host", "device"] * 2 + ["shared"])
        versions = {plugin["name"]: plugin["version"] for plugin in report["plugins"]}
        self.assertEqual((versions["released-c"], versions["released-cpp"]), ("1.2.3", "4.5.6"))
        description = found["released-cpp:1"]["description"]
        self.assertIn("mine in process ", description)
        self.assertEqual(f"process {self.process}" in description, not self.is_isolated)

    def test_a_custom_operator_alone(self):
        for device in C_DEVICES + CPP_DEVICES:
            line = f"custom.onnx custom_input.npy {self.options} --devices {device}"
            self.assertEqual(self.output_of(line), CUSTOM_OUTPUT)
            self.assertEqual(self.used, {device})

    def test_a_whole_network_alone(self):
        for device in CPP_DEVICES:
            self.classify(f"{self.options} --devices {device}")
            self.assertEqual(self.used, {device})

    def test_resize(self):
        line = f"enlarge.onnx custom_input.npy {self.options} --devices released-cpp"
        self.assertEqual(self.output_of(line), [0, 0.25, 0.75, 1, -1, -2.75, -6.25, -8])

    def test_beside_the_cpu(self):
        for device in CPP_DEVICES:
            self.classify(f"{self.options} --devices cpu,{device} --pin pool1={device}")
            self.assertEqual(self.used, {CPU, device})
        for device in C_DEVICES:
            self.classify(f"{self.options} --devices {device},cpu")
            self.assertEqual(self.used, {CPU, device})

    def test_planned_by_measuring(self):
        line = f"custom.onnx custom_input.npy {self.options} --devices cpu,released-c:1"
        for goal in ["latency", "throughput"]:
            self.assertEqual(
                self.output_of(f"{line} --goal {goal} --planning-seconds 0.5"), CUSTOM_OUTPUT
            )

    def test_what_the_host_lends(self):
        line = f"{self.options} --devices released-cpp --plugin-option released-cpp.report=true"
        self.classify(f"{line} --threads 1 --plugin-option released-cpp.label=first")
        self.assertIn("has 1 threads", self.log)
        self.assertIn("remembers nothing", self.log)
        self.classify(f"{line} --precision f16 --plugin-option released-cpp.label=second", 1e-2)
        self.assertIn("remembers first", self.log)
        self.assertIn(" in f16", self.log)

    def test_profile(self):
        for device in CPP_DEVICES[:2]:
            line = f"bench custom.onnx {self.options} --devices {device} --runs 1 --warmup 1"
            steps = self.tandem(f"{line} --profile")["profile"]
            (step,) = [step for step in steps if "polynomial" in step["layers"]]
            self.assertEqual((step["method"], step["device"]), ("released loops", device))

    def test_failure(self):
        line = f"{self.options} --devices released-cpp:1,cpu --plugin-option released-cpp.fault"
        self.command(f"tandem run classifier.onnx classifier_input.npy {line}=fail", status=1)
        self.assertIn("a planted failure", self.log)
        self.classify(f"{line}={'crash' if self.is_isolated else 'fail'} --fallback")
        self.assertEqual(self.used, {CPU})


@needs_child_processes
class Isolated(InProcess):
    options = f"{InProcess.options} --isolate released-c --isolate released-cpp"
    is_isolated = True


class Conformance(Case):
    def check(self, line, required):
        report = self.tandem(f"check-plugin {line} --timeout 600")
        self.assertEqual(report["failed"], 0)
        passed = [case["name"] for case in report["cases"] if case["outcome"] == "passed"]
        for start in required:
            self.assertTrue(any(name.startswith(start) for name in passed), start)

    def test_the_c_plugin(self):
        cases = "--case 'contract/*' --case 'edges/Relu/*' --case 'edges/Add/*'"
        required = ["contract/abi/", "contract/threads/", "edges/Relu/", "edges/Add/"]
        self.check(f"plugins/released_c.so {cases}", required)
        self.check(f"plugins/released_c.so {cases} --device 1", [*required, "contract/queues/"])

    def test_the_cpp_plugin(self):
        cases = "--case 'contract/*' --case 'edges/Relu/*' --case 'edges/Reshape/*'"
        for device, topic in enumerate(["abi", "queues", "memory"]):
            line = f"plugins/released_cpp.so {cases} --device {device}"
            self.check(line, [f"contract/{topic}/", "edges/Relu/", "edges/Reshape/"])
