"""The commands that are too slow for emulators and sanitizers."""

from pathlib import Path

from support import Case, write_npy
from test_graph_programs import GraphCase


class Command(Case):
    def test_without_arguments(self):
        self.assertIn("Bag", self.command("tandem"))

    def test_built_in_networks(self):
        for name, shape, classes in [
            ("lenet5", "1x1x28x28", 10),
            ("alexnet", "1x3x227x227", 1000),
            ("googlenet", "1x3x224x224", 1000),
            ("mobilenet_v1", "1x3x224x224", 1001),
            ("mobilenet_v1_075_160", "1x3x160x160", 1001),
            ("inception_v4", "1x3x299x299", 1001),
            ("resnet18", "1x3x224x224", 1000),
            ("resnet50", "1x3x224x224", 1000),
        ]:
            scores = self.output_of(f"{name} wide.ppm --devices cpu --shape input={shape}")
            self.assertEqual(len(scores), classes)
            self.assert_near([sum(scores)], [1])

    def test_speed(self):
        report = self.tandem(
            "check-plugin plugins/released_c.so --speed --case 'layers/Relu/lenet5/*'"
        )
        self.assert_fields(report, peak_gflops=float, peak_method=str)
        timed = [case for case in report["cases"] if "median_ms" in case]
        self.assert_fields(timed, median_ms=float, gflops=float, share_of_peak=float)


class GraphPrograms(GraphCase):
    def labels(self, count):
        Path("names.txt").write_text("".join(f"name {number}\n" for number in range(count)))
        return "names.txt"

    def test_each_program(self):
        for name, classes in [("alexnet", 1000), ("googlenet", 1000), ("inception_v4", 1001)]:
            line = f"graph_{name} --image=wide.ppm --labels={self.labels(classes)} --threads=0"
            self.assertEqual(len(self.predictions(line)), 5)

    def test_mobilenet(self):
        labels = self.labels(1001)
        by_flags = self.predictions(
            f"graph_mobilenet --model-id=0 --image=wide.ppm --labels={labels}"
        )
        self.assertEqual(len(by_flags), 5)
        self.assertEqual(self.predictions(f"graph_mobilenet '' wide.ppm {labels}"), by_flags)

    def test_layout_and_the_smaller_mobilenet(self):
        line = f"graph_mobilenet --model-id=1 --labels={self.labels(1001)}"
        pixels = [[(i * step) % 7 / 7 for i in range(160 * 160)] for step in (1, 2, 3)]
        write_npy("planes.npy", (3, 160, 160), [x for plane in pixels for x in plane])
        write_npy(
            "pixels.npy", (160, 160, 3), [x for pixel in zip(*pixels, strict=True) for x in pixel]
        )
        first = self.predictions(f"{line} --image=planes.npy --layout=nchw")
        self.assertEqual(len(first), 5)
        self.assertEqual(self.predictions(f"{line} --image=pixels.npy"), first)
