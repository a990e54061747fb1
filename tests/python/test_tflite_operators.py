"""Each TFLite operator gives LiteRT's numbers."""

import re

import numpy as np
import pytest
from programs import BIN, ROOT, attempt, relative_error, tandem
from tflite_cases import CASES, SHAPE, flatten_by_shape
from tflite_models import Maker, options, run_litert

TOLERANCE = 1e-4


def compare(maker, outputs, folder):
    file = folder / "model.tflite"
    maker.save(outputs, file)
    inputs = [folder / f"input_{i}.npy" for i in range(len(maker.arrays))]
    for path, array in zip(inputs, maker.arrays, strict=True):
        np.save(path, array)
    tandem("run", file, *inputs, "--output-dir", folder, "--devices", "cpu")
    for i, expected in enumerate(run_litert(file, maker.arrays)):
        actual = np.load(folder / f"output_{i}.npy")
        assert actual.dtype == expected.dtype
        assert relative_error(actual.astype(float), expected.astype(float)) < TOLERANCE


@pytest.mark.parametrize("after_pooling", [False, True], ids=["on the input", "channels first"])
@pytest.mark.parametrize("case", CASES)
def test_operator(case, after_pooling, tmp_path):
    maker = Maker()
    x = maker.input(*SHAPE)
    if after_pooling:  # Which changes only the layout in which the importer holds the tensor.
        pixel = options("Pool2D", filterHeight=1, filterWidth=1, strideH=1, strideW=1)
        x = maker.op("MAX_POOL_2D", x, using=pixel)
    compare(maker, CASES[case](maker, x), tmp_path)


def test_the_manual_lists_the_operators_that_have_cases():
    section = (ROOT / "docs/tflite.md").read_text().split("## Operators")[1].split("\n## ")[0]
    # The operators that keep state have their cases in test_tflite_state.py.
    lines = [line for line in section.splitlines() if "(#variables)" not in line]
    rows = [line.split("|")[2] for line in lines if line.startswith("|")]
    listed = set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", " ".join(rows)))
    assert listed == {case.split()[0] for case in CASES}


def test_open_batch_height_and_width(tmp_path):
    maker = Maker()
    x = maker.conv(maker.input(3, 9, 6, 2, open_axes=(0, 1, 2)), (4, 3, 3, 2), strideH=2, strideW=2)
    compare(maker, flatten_by_shape(maker, x), tmp_path)


def test_a_layer_s_own_quantisation_scheme_is_refused(tmp_path):
    m = Maker()
    settings = options("FullyConnected", quantSpec=[1, 2, 3])
    m.save(
        m.op("FULLY_CONNECTED", m.input(1, 4), m.weights(2, 4), using=settings),
        tmp_path / "m.tflite",
    )
    assert "scheme of its own" in attempt(BIN / "tandem", "plan", tmp_path / "m.tflite").stderr
