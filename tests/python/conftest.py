"""Lets the tests import the list of models from the benchmarks."""

import sys

from programs import ROOT

sys.path.insert(0, str(ROOT))
