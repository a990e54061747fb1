"""Runs the frozen tests of tests/released on the installed wheel."""

import os
import sys
from pathlib import Path

from models import ROOT, succeed

RELEASE = ROOT / "tests/released/0.1.0"


def test_scripts_and_pickles_of_0_1_0(tmp_path):
    for compiler, source in [("cc", "released_c.c"), ("c++ -std=c++20", "released_cpp.cpp")]:
        flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-I", RELEASE / "sdk"]
        plugin = (tmp_path / source).with_suffix(".so")
        succeed(*compiler.split(), *flags, RELEASE / "plugins" / source, "-o", plugin)
    places = {"GUARD_PROGRAMS": str(Path(sys.executable).parent), "GUARD_PLUGINS": str(tmp_path)}
    unittest = [sys.executable, "-B", "-m", "unittest", "test_package"]
    succeed(*unittest, cwd=RELEASE, env=os.environ | places)
