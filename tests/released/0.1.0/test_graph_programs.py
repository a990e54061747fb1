"""Every flag of the `graph_*` programs, and the result lines that scripts read."""

import re
from pathlib import Path

from support import CORE, EMULATOR, PLUGINS, Case, write_npy

LENET = "graph_lenet --data=weights --labels=weights/cnn_data/lenet_model/labels.txt"
TOP_FIVE = [
    (f"{(number + 1) / 55:.4f}", f"{number}", f"class {number}") for number in (9, 8, 7, 6, 5)
]


class GraphCase(Case):
    def predictions(self, line):
        output = self.command(line)
        self.assertEqual(output.splitlines()[-1], "Test passed")
        return re.findall(r"^(\d\.\d{4}) - \[id = (\d+)\], (.*)$", output, re.MULTILINE)


class Lenet(GraphCase):
    def setUp(self):
        super().setUp()
        self.write_lenet_weights()

    def test_help_version_and_failure(self):
        for name in ["lenet", "alexnet", "googlenet", "mobilenet", "inception_v4"]:
            self.assertIn("--target", self.command(f"graph_{name} --help"))
        self.assertRegex(self.command("graph_lenet --version"), r"\d+\.\d+\.\d+")
        output = self.command("graph_lenet --data=absent", status=1)
        self.assertEqual(output.splitlines()[-1], "Test FAILED")

    def test_flags_that_leave_the_result_alone(self):
        for flags in [
            "--target=neon --type=f32 --threads=0 --layout=nhwc --batches=1 --mlgo-file=any",
            "--TARGET=NEON --Type F16 --enable-tuner --tuner-mode=rapid --tuner-file=any",
            "--fast-math --no-enable-tuner --tuner-mode=exhaustive --enable-cl-cache --verbose",
            "--no-fast-math --no-enable-cl-cache --tuner-mode=normal --quiet",
            "--fast-math=false --enable-tuner=false --enable-cl-cache=false",
        ]:
            found = self.predictions(f"{LENET} --image=pictures/a.ppm {flags}")
            self.assertEqual([one[1:] for one in found], [one[1:] for one in TOP_FIVE])
            self.assert_near(
                [float(one[0]) for one in found], [float(one[0]) for one in TOP_FIVE], 5e-3
            )

    def test_eight_bits(self):
        for name in ["qasymm8", "qasymm8_signed"]:
            found = self.predictions(f"{LENET} --image=pictures/a.ppm --type={name}")
            self.assert_near(
                [float(one[0]) for one in found], [float(one[0]) for one in TOP_FIVE], 0.01
            )

    def test_a_batch(self):
        write_npy("two.npy", (2, 1, 28, 28), [0] * (2 * 28 * 28))
        self.assertEqual(
            self.predictions(f"{LENET} --image=two.npy --layout=nchw --batches=2"), TOP_FIVE * 2
        )

    def test_validation(self):
        Path("list.txt").write_text("a.ppm 0\nb.ppm 9\nc.ppm 8\na.ppm 1\nb.ppm 9\n")
        line = f"{LENET} --validation-file=list.txt --validation-path=pictures/"
        for flag, counts in [("", "2 3 3 2"), ("=1,3", "1 2 2 1"), ("=2", "0 1 1 0")]:
            output = self.command(f"{line} {flag and '--validation-range' + flag}")
            found = re.findall(r"^(?:Positive|Negative) samples : (\d+)$", output, re.MULTILINE)
            self.assertEqual(found, counts.split())
        self.assertEqual(re.findall(r"^Accuracy : (.*)$", output, re.MULTILINE), ["0", "1"])

    def test_runtime_options(self):
        Path("empty.toml").write_text("version = 1")
        line = f"{LENET} --image=wide.ppm {PLUGINS} --plugin-option released-cpp.report=true"
        for flags in [
            f"--config empty.toml --core-group near={CORE} --devices near,released-cpp:2 "
            "--fallback --pin pool1=released-cpp:2 --goal listed --planning-seconds 1",
            "--devices cpu,released-cpp:2 --plan lenet5.plan.toml"
            + ("" if EMULATOR else " --isolate released-cpp"),
        ]:
            self.assertEqual(self.predictions(f"{line} {flags}"), TOP_FIVE)
            self.assertIn("compiles pool1", self.log)
