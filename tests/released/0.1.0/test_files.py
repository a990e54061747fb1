"""The config, plans and models of this release load whole, and are followed."""

import tomllib
from pathlib import Path

from support import CORE, CPU, EMULATOR, PLUGINS, Case, layer_named, read_npy, scores_of

DEVICES = f"{PLUGINS} --devices cpu,reference,released-c:1,released-cpp:1,released-cpp:2"


class Config(Case):
    """The C++ program checks each value that is read."""

    def setUp(self):
        super().setUp()
        config = Path("every_key.toml")
        if EMULATOR:
            config.write_text(config.read_text().replace("isolate = true", "isolate = false"))
        # The file's cores may not exist here. Its paths start from its own folder.
        self.options = f"--config data/every_key.toml --core-group near={CORE}"

    def tandem(self, line):
        return super().tandem(f"{line} {self.options}", cwd=self.folder.parent)

    def test_plugins(self):
        report = self.tandem("devices")
        found = {device["name"]: device["description"] for device in report["devices"]}
        self.assertLessEqual({"near", "released-c:1"}, found.keys())
        self.assertNotIn("reference:0", found)
        self.assertIn("42 in process", found["released-cpp:1"])
        self.assertEqual(f"process {self.process}" in found["released-cpp:1"], bool(EMULATOR))

    def test_run(self):
        line = "data/classifier.onnx data/classifier_input.npy --output-dir data/out"
        report = self.tandem(f"bench {line} --runs 1 --warmup 0")
        self.assert_near(read_npy("out/output_0.npy")[1], scores_of("a"), 1e-2)
        self.assertEqual(set(report["placement"]), {CPU, "near", "released-c:1", "released-cpp:1"})
        self.assertEqual(report["threads"], 1)
        self.assertIn("compiles conv1 in f32", self.log)
        self.assertIn("compiles dense in f16", self.log)
        self.assertTrue(any(path.is_file() for path in Path("own cache").rglob("*")))

    def test_fallback(self):
        line = (
            "run data/classifier.onnx data/pictures/a.ppm --plugin-option released-cpp.fault=fail"
        )
        report = self.tandem(line)
        self.assertNotIn("released-cpp:1", report["placement"])
        self.assertEqual(report["outputs"][0]["top"][0][0]["class"], 5)


class PlanCase(Case):
    def follow(self, model, file):
        """Whatever is fused or split later, a layer that the file names must be where it says."""
        plan = self.tandem(f"plan {model} {DEVICES} --plan {file}")
        saved = tomllib.loads(Path(file).read_text())["placements"]
        placements = [[layer["device"] for layer in plan["layers"]], *plan["replicas"]]
        self.assertEqual(len(placements), len(saved))
        for devices, wishes in zip(placements, saved, strict=True):
            for layer, device in zip(plan["layers"], devices, strict=True):
                wished = {
                    wishes[name] for name in [layer["name"], *layer["merged"]] if name in wishes
                }
                self.assertIn(device, wished or {device}, layer["name"])
        return plan


class Plans(PlanCase):
    def test_latency(self):
        plan = self.follow("classifier.onnx", "latency.plan.toml")
        self.assertEqual(layer_named(plan, "dense")["device"], "released-cpp:1")
        self.classify(f"{DEVICES} --plan latency.plan.toml")
        self.assertEqual(self.used, {CPU, "released-c:1", "released-cpp:1"})

    def test_throughput(self):
        self.assertTrue(self.follow("classifier.onnx", "throughput.plan.toml")["replicas"])
        self.tandem(
            f"run classifier.onnx pictures {DEVICES} --plan throughput.plan.toml --output-dir out"
        )
        for picture in "abc":
            self.assert_near(read_npy(f"out/{picture}.ppm/output_0.npy")[1], scores_of(picture))

    def test_a_built_in_network(self):
        plan = self.follow("lenet5", "lenet5.plan.toml")
        self.assertEqual({layer["device"] for layer in plan["layers"]}, {CPU, "released-cpp:2"})

    def test_a_plan_that_names_the_parts_of_formulas(self):
        self.follow("formulas.onnx", "formulas.plan.toml")
        output = self.output_of(
            f"formulas.onnx formulas_input.npy {DEVICES} --plan formulas.plan.toml"
        )
        self.assert_near(output, read_npy("formulas_output.npy")[1])
        self.assertIn("reference:0", self.used)


class OutdatedPlans(PlanCase):
    """As a later release sees a plan: one of its layers is gone, and one is new."""

    def test_the_rest_is_followed(self):
        for name in ["latency.plan.toml", "throughput.plan.toml"]:
            Path(name).write_text(Path(name).read_text().replace('"flatten"', '"flatten/Gone"'))
            plan = self.follow("classifier.onnx", name)
            self.assertIn(
                "flatten/Gone", f"{self.log} {[layer['warnings'] for layer in plan['layers']]}"
            )
            self.classify(f"{DEVICES} --plan {name}")


class Models(Case):
    def test_written_by_export_and_quantize(self):
        for name, tolerance in [("exported", 1e-4), ("8bit", 0.02)]:
            scores = self.output_of(f"classifier_{name}.onnx pictures/a.ppm --devices cpu")
            self.assert_near(scores, scores_of("a"), tolerance)
