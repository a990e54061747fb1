"""What the scripts here share. README.md lists the environment variables that they read."""

import ast
import json
import math
import os
import platform
import shlex
import shutil
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
EMULATOR = shlex.split(os.environ.get("GUARD_EMULATOR", ""))
CPU = (
    "neon:0" if (os.environ.get("GUARD_PROCESSOR") or platform.machine()) == "aarch64" else "x86:0"
)
CORE = min(os.sched_getaffinity(0))
PLUGINS = "--plugin plugins/released_cpp.so --plugin plugins/released_c.so"
CUSTOM_OUTPUT = [0, 3.5, 1, 7]

needs_child_processes = unittest.skipIf(EMULATOR, "an emulator cannot start the child")


def read_npy(file):
    """The shape and the values of a float32 file."""
    content = Path(file).read_bytes()
    start = content.index(b"\n", 10) + 1
    header = ast.literal_eval(content[content.index(b"{", 10) : start].decode())
    assert header["descr"] == "<f4" and not header["fortran_order"], header
    return header["shape"], [value for (value,) in struct.iter_unpack("<f", content[start:])]


def write_npy(file, shape, values):
    header = repr({"descr": "<f4", "fortran_order": False, "shape": tuple(shape)}).ljust(117) + "\n"
    numbers = struct.pack(f"<{len(values)}f", *values)
    Path(file).write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", 118) + header.encode() + numbers)


def scores_of(picture):
    """What classifier.onnx makes of pictures/a.ppm, b.ppm or c.ppm, by ONNX Runtime."""
    first = 6 * "abc".index(picture)
    return read_npy(HERE / "data/classifier_scores.npy")[1][first : first + 6]


class Case(unittest.TestCase):
    """Each test works in a copy of `data`, with the plugins and an empty cache."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name).resolve() / "data"
        shutil.copytree(HERE / "data", self.folder, copy_function=shutil.copyfile)
        self.folder.chmod(0o755)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        for name, folder in [("cpp", "plugins"), ("c", "plugins"), ("c", "more plugins")]:
            Path(folder).mkdir(exist_ok=True)
            shutil.copy(Path(os.environ["GUARD_PLUGINS"], f"released_{name}.so"), folder)
        self.environment = os.environ | {"TANDEM_CACHE_DIR": str(self.folder / "cache")}
        # A plan names the CPU plugin of the machine that wrote it.
        for plan in Path().glob("*.plan.toml"):
            plan.write_text(plan.read_text().replace('"x86:0"', f'"{CPU}"'))

    def command(self, line, status=0, cwd=None):
        """Runs a program. Returns its output, and keeps its log and its process's number."""
        program, *arguments = shlex.split(line)
        words = [*EMULATOR, Path(os.environ["GUARD_PROGRAMS"], program), *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(words, cwd=cwd, env=self.environment, text=True, **pipes) as child:
            output, self.log = child.communicate()
        self.process = child.pid
        self.assertEqual(child.returncode, status, f"{line}\n{output}\n{self.log}")
        return output

    def tandem(self, line, **settings):
        return json.loads(self.command(f"tandem {line} --json", **settings))

    def output_of(self, line):
        """The first output of `tandem run`. Keeps the devices that ran layers."""
        shutil.rmtree("out", ignore_errors=True)
        self.used = set(self.tandem(f"run {line} --output-dir out")["placement"])
        return read_npy("out/output_0.npy")[1]

    def classify(self, options, tolerance=1e-4):
        scores = self.output_of(f"classifier.onnx classifier_input.npy {options}")
        self.assert_near(scores, scores_of("a"), tolerance)

    def write_lenet_weights(self):
        """Zeros but for the last biases. Returns the scores that they give any picture."""
        folder = Path("weights/cnn_data/lenet_model")
        folder.mkdir(parents=True)
        shapes = {
            "conv1": (20, 1, 5, 5),
            "conv2": (50, 20, 5, 5),
            "ip1": (500, 800),
            "ip2": (10, 500),
        }
        for layer, shape in shapes.items():
            write_npy(folder / f"{layer}_w.npy", shape, [0] * math.prod(shape))
            write_npy(folder / f"{layer}_b.npy", shape[:1], [0] * shape[0])
        write_npy(folder / "ip2_b.npy", (10,), [math.log(number + 1) for number in range(10)])
        (folder / "labels.txt").write_text("".join(f"class {number}\n" for number in range(10)))
        return [(number + 1) / 55 for number in range(10)]

    def assert_near(self, actual, expected, tolerance=1e-4):
        self.assertEqual(len(actual), len(expected))
        for found, wanted in zip(actual, expected, strict=True):
            self.assertLessEqual(abs(found - wanted), tolerance, f"{actual} is not {expected}")

    def assert_fields(self, entries, **types):
        """Later releases may add keys. A whole number counts as a float."""
        entries = entries if isinstance(entries, list) else [entries]
        self.assertTrue(entries)
        for entry in entries:
            for key, kind in types.items():
                self.assertIsInstance(entry[key], (int, float) if kind is float else kind, key)


def layer_named(plan, name):
    """A layer may be merged into another, which then keeps its name among the merged ones."""
    return next(layer for layer in plan["layers"] if name in [layer["name"], *layer["merged"]])
