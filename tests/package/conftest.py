"""These tests run on the installed wheel: see `./test.sh --package`."""

import numpy as np
import pytest
from models import save_model
from onnx import helper

import tandem


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TANDEM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def lenet():
    return tandem.load("lenet5", devices="cpu")


@pytest.fixture(scope="session")
def sum_and_difference(tmp_path_factory):
    nodes = [
        helper.make_node("Add", ["a", "b:0"], ["sum"], name="add"),
        helper.make_node("Sub", ["a", "b:0"], ["difference"], name="subtract"),
    ]
    port = (np.float32, ["batch", 3])
    file = tmp_path_factory.mktemp("modèle à deux") / "two.onnx"
    return save_model(file, nodes, {"a": port, "b:0": port}, {"sum": port, "difference": port})


@pytest.fixture(scope="session")
def slow_file(tmp_path_factory):
    """Eight products that take the reference device long enough to be watched."""
    nodes = [helper.make_node("MatMul", [f"x{i}", "x0"], [f"x{i + 1}"]) for i in range(8)]
    port = (np.float32, [256, 256])
    file = tmp_path_factory.mktemp("slow") / "slow.onnx"
    return save_model(file, nodes, {"x0": port}, {"x8": port})
