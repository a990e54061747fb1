"""Runs or compiles each code block of the manual, in a folder with the files that they name."""

import os
import re
import shutil
import sys
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from models import ROOT, run_script, save_model, succeed
from onnx import helper
from PIL import Image

import tandem

SHARED_MODELS = Path(os.environ.get("TANDEM_SHARED_DIRECTORY", ROOT.parent / "shared")) / "data"
TFLITE_FILES = {
    "dtln.tflite": "dtln_noise_suppression.tflite",
    "mobilenet_v1.tflite": "mobilenet_v1_0.25_224_float.tflite",
    "movenet.tflite": "movenet_lightning_ptq.tflite",
    "ssd_mobilenet_v1.tflite": "coco_ssd_mobilenet_v1_quant.tflite",
    "resnet8.tflite": "resnet8_cifar10_float.tflite",
}
PUBLISHED_FILES = {
    "Xenova/all-MiniLM-L6-v2": "onnx/model.onnx",
    "rhasspy/piper-voices": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
}
# What the fragments of C++ take for granted.
CPP_CONTEXT = """#include <tandem/stream.hpp>
#include <tandem/tandem.hpp>
using namespace tandem::layers;
using tandem::Accessor;
void fragment(tandem::Config config, tandem::Tensor input, tandem::Stream net,
              std::filesystem::path data) {
"""


def find_blocks():
    """A comment above a block excuses it, or names the example that tests/sdk compares it with."""
    blocks = defaultdict(list)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]:
        for above, language, code in re.findall(
            r"(?m)^(.*)\n```(\w*)\n([\s\S]*?)^```$", page.read_text()
        ):
            if language != "text" and not above.startswith(("<!-- not run: ", "<!-- examples/")):
                blocks[str(page.relative_to(ROOT)), language].append(code)
    return blocks


BLOCKS = find_blocks()


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["input", "w"], ["a"], name="conv1", strides=[4, 4]),
        helper.make_node("GlobalAveragePool", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("Gemm", ["c", "v"], ["scores"]),
    ]
    weights = {"w": random.random((8, 3, 3, 3), "f"), "v": random.random((8, 1000), "f")}
    ports = {"input": ("f", ["n", 3, 224, 224])}, {"scores": ("f", ["n", 1000])}
    for name in ("model.onnx", "resnet50.onnx"):
        save_model(tmp_path / name, nodes, *ports, weights)
    (tmp_path / "photos").mkdir()
    for name in ("cat.png", "cat.jpg", "photo.jpg", "photos/a.png"):
        Image.fromarray(random.integers(0, 256, (240, 320, 3), np.uint8)).save(tmp_path / name)
    for name in ("labels.txt", "imagenet.txt"):
        (tmp_path / name).write_text("".join(f"class{i}\n" for i in range(1000)))
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "run.sh").symlink_to(Path(sys.executable).parent / "tandem")
    folders = [Path(sys.executable).parent, ROOT / "build/bin", os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def download(repository, file):
    try:
        hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")


def provide_what_is_named(code):
    if re.search(r"graph_|toy\.so", code):
        if not (ROOT / "build/test-plugins/toy.so").exists():
            pytest.skip("the C++ tests are not built")
        Path("build").symlink_to(ROOT / "build/test-plugins")
    for name, original in TFLITE_FILES.items():
        if name in code:
            found = next(SHARED_MODELS.rglob(original), None) or pytest.skip("no ../shared")
            shutil.copy(found, name)
    for repository, file in PUBLISHED_FILES.items():
        if repository in code:
            download(repository, file)
    if re.search(r"weights[ =]\"?(weights|resnet18)", code):
        download("timm/resnet18.a1_in1k", "model.safetensors")
        if "tandem-fetch-weights" not in code:
            succeed("tandem-fetch-weights", "resnet18", "weights")


def compile_cpp(code):
    if "int main" not in code:
        code = CPP_CONTEXT + re.sub("#include.*", "", code) + "}"
    Path("example.cpp").write_text(code)
    succeed("c++", "-std=c++20", "-fsyntax-only", "-I", ROOT / "core/include", "example.cpp")


def read_toml(code):
    content = tomllib.loads(code)
    if "placements" in content:  # The first lines of a plan.
        tandem.load("googlenet", devices="cpu").save_plan("whole.toml")
        whole = tomllib.loads(Path("whole.toml").read_text())
        assert content["version"] == whole["version"]
        assert content["placements"][0].keys() <= whole["placements"][0].keys()
    else:
        Path("example.toml").write_text(code)
        tandem.lib._native.Config.load(Path("example.toml"))


@pytest.mark.parametrize(("page", "language"), sorted(BLOCKS))
def test_example(workshop, page, language):
    blocks = BLOCKS[page, language]
    provide_what_is_named("".join(blocks))
    if language == "sh":
        succeed("bash", "-exc", "".join(blocks))
    elif language == "python":
        run_script("".join(blocks))
    else:
        for code in blocks:
            {"cpp": compile_cpp, "toml": read_toml}[language](code)


def test_the_blocks_are_found():
    assert len(BLOCKS["docs/python.md", "python"]) == 4
    assert len(BLOCKS) > 15
