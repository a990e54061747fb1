"""The check of the direction of includes passes this tree, and fails each kind of mistake."""

import runpy
import subprocess
import sys
import tempfile
import unittest
from graphlib import TopologicalSorter
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / ".ci/includes"
HEADERS = [
    "core/include/tandem/model.hpp",
    "core/base/fail.hpp",
    "core/backends/device.hpp",
    "core/backends/reference.hpp",
    "core/isolation/proxy.hpp",
    "core/runtime/internals.hpp",
    "plugins/gpu/plan.hpp",
    "plugins/sdk/include/tandem/plugin.h",
]


def run(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


def check(source, included):
    with tempfile.TemporaryDirectory() as root:
        for name, text in (dict.fromkeys(HEADERS, "") | {source: f"#include {included}"}).items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        return run(root)


class Includes(unittest.TestCase):
    def test_this_tree(self):
        result = run()
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_the_table_has_no_cycle(self):
        table = runpy.run_path(str(SCRIPT))["ALLOWED"]
        edges = {own: {"/".join(to.split("/")[:2]) for to in table[own]} for own in table}
        self.assertCountEqual(TopologicalSorter(edges).static_order(), table)

    def test_a_right_include_passes(self):
        self.assertEqual(check("core/passes/a.cpp", '"backends/reference.hpp"').returncode, 0)

    def test_a_wrong_include_fails(self):
        for source, included in [
            ("core/formats/onnx/a.cpp", '"runtime/internals.hpp"'),
            ("core/backends/a.cpp", '"../isolation/proxy.hpp"'),
            ("core/passes/a.cpp", '"backends/device.hpp"'),
            ("core/execute/a.cpp", "<CL/cl.h>"),
            ("plugins/x86/a.cpp", "<tandem/model.hpp>"),
            ("plugins/x86/a.cpp", '"gpu/plan.hpp"'),
            ("apps/tandem/a.cpp", '"base/fail.hpp"'),
            ("core/unlisted/a.cpp", "<vector>"),
        ]:
            with self.subTest(source=source, included=included):
                result = check(source, included)
                self.assertEqual(result.returncode, 1)
                self.assertTrue(result.stdout.startswith(f"{source}:"), result.stderr)
