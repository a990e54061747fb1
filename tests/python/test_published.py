"""Published models give the results of their home runtimes, on the CPU and split with a GPU."""

import json
import re

import pytest
from programs import tandem

from benchmarks.published.catalogue import MODELS
from benchmarks.published.model import Sample
from benchmarks.published.sources import UnavailableError


@pytest.fixture(scope="module", params=MODELS)
def sample(request, tmp_path_factory):
    try:
        return Sample(MODELS[request.param], tmp_path_factory.mktemp(request.param), small=True)
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def expected(sample):
    return sample.home.load(sample.file, 1, sample.arrays)()


def run(sample, folder, *options):
    report = tandem("run", *sample.arguments, "--json", "--output-dir", folder, *options)
    return set(json.loads(report)["placement"]) - {"host"}


def test_on_the_cpu_alone(sample, expected, tmp_path):
    assert len(run(sample, tmp_path, "--devices=cpu")) == 1
    sample.check(tmp_path, expected)


def test_split_with_a_gpu(sample, expected, tmp_path):
    """Of the layers that OpenCL takes, the middle third goes to the CPU."""
    options = ["--devices=opencl,cpu", "--goal=listed"]
    layers = json.loads(tandem("plan", *sample.arguments, "--json", *options))["layers"]
    names = [layer["name"] for layer in layers if layer["device"].startswith("opencl")]
    # A pin takes joined attention apart, and the layers that the joining added are then gone.
    known = {layer["name"] for layer in layers}
    names = [name for name in names if name.rpartition("/")[0] not in known]
    for name in names[len(names) // 3 : 2 * len(names) // 3]:
        options += ["--pin", re.sub(r"[*?[\\]", "?", name) + "=cpu"]
    assert len(run(sample, tmp_path, *options)) == 2
    sample.check(tmp_path, expected)
