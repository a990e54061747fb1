"""The options and the tuning file of the GPU plugins. Each class needs a device of its plugin."""

from pathlib import Path

from support import Case, read_npy, scores_of
from test_graph_programs import LENET, TOP_FIVE, GraphCase


class GpuTests:
    """`choice` is the tile that the file has for `layers`."""

    def setUp(self):
        """Takes a driver that runs on the processor if there is one, as the file's did."""
        super().setUp()
        own = [one for one in self.tandem("devices")["devices"] if one["plugin"] == self.plugin]
        self.assertTrue(own, f"{self.plugin} has no device")
        device = min(own, key=lambda one: one["kind"] != "cpu")
        self.device, self.description = device["name"], device["description"]

    def options(self, *settings):
        """One layer on the GPU keeps the drivers' compilers short."""
        pins = f"--devices cpu,{self.device} --goal listed"
        pins += "".join(f" --pin {layer}={self.device}" for layer in self.layers)
        return " ".join(
            [pins, *(f"--plugin-option {self.plugin}.{setting}" for setting in settings)]
        )

    def entries_for_this_device(self):
        """The file names the device that it was tuned on. A description starts with that name."""
        parts = self.description.split(" (")
        names = [" (".join(parts[: count + 1]) + self.suffix for count in range(len(parts))]
        rows = [line.split("\t") for line in Path("gpu.tuning").read_text().splitlines()[1:]]
        own = [row for row in rows if row[0].endswith(" (Vulkan)") == bool(self.suffix)]
        return [[name, *row[1:]] for name in names for row in own]

    def run_with(self, entries):
        text = "".join("\t".join(row) + "\n" for row in [["tandem-tuning 1"], *entries])
        Path("here.tuning").write_text(text)
        line = "bench classifier.onnx classifier_input.npy --runs 1 --warmup 0 --profile"
        line += " --output-dir out"
        steps = self.tandem(f"{line} {self.options('tuner_file=here.tuning')}")["profile"]
        self.assert_near(read_npy("out/output_0.npy")[1], scores_of("a"))
        self.assertEqual(Path("here.tuning").read_text(), text)
        return " ".join(step["method"] for step in steps if self.layers[0] in step["layers"])

    def test_a_tuning_file(self):
        self.classify(self.options("tuner_file=gpu.tuning"))

        entries = self.entries_for_this_device()
        method = self.run_with(entries)
        is_reported = self.choice in self.log or "here.tuning" in self.log
        self.assertTrue(self.choice in method or is_reported, f"{method}\n{self.log}")

        self.run_with([[field.replace(self.choice, "gone7x7") for field in row] for row in entries])
        self.assertTrue("gone7x7" in self.log or "here.tuning" in self.log, self.log)

    def test_options(self):
        for settings in [
            ["tuner=off", "cache=true", "zero_copy=true", "local_memory=true", "chain=auto"],
            ["tuner=rapid", "cache=false", "zero_copy=false", "local_memory=false", "chain=false"],
            ["tuner=normal", "chain=true", f"{self.own_option}=true"],
            ["tuner=exhaustive", f"{self.own_option}=false"],
        ]:
            devices = self.tandem(f"devices {self.options(*settings)}")["devices"]
            (memory,) = [one["memory"] for one in devices if one["name"] == self.device]
            if "zero_copy=false" in settings:
                self.assertEqual(memory, "device")


class OpenCL(GpuTests, Case):
    plugin, suffix, own_option = "opencl", "", "ptx"
    layers, choice = ("conv1", "relu1"), "direct64x64"


class Vulkan(GpuTests, Case):
    plugin, suffix, own_option = "vulkan", " (Vulkan)", "matrices"
    layers, choice = ("conv2",), "direct32x32"


class OpenCLTarget(GraphCase):
    def test_the_tuner_of_a_graph_program(self):
        self.write_lenet_weights()
        line = f"{LENET} --image=pictures/a.ppm --target=cl --pin '*=cpu' --pin pool2=opencl"
        found = self.predictions(
            f"{line} --enable-tuner --tuner-mode=rapid --tuner-file=new.tuning"
        )
        self.assertEqual(found, TOP_FIVE)
        self.assertGreater(len(Path("new.tuning").read_text().splitlines()), 1)
