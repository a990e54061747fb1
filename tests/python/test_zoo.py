"""Well-known models against ONNX Runtime, each wholly on one device."""

import functools
import sys

import numpy as np
import onnxruntime
import pytest
from programs import ROOT, SHARED, attempt, relative_error, tandem

EXPORTS = [
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "densenet121",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
    "unet",
    "vit_b_16",
    "minilm",
]

on_each_device = pytest.mark.parametrize("device", ["cpu", "opencl", "vulkan"])


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """One process for all of them, since importing PyTorch takes longer than most exports."""

    @functools.cache
    def run(*arguments):
        folder = tmp_path_factory.mktemp("zoo")
        return folder, attempt(sys.executable, ROOT / "tools" / "export_zoo.py", folder, *arguments)

    return run


def check(model, arrays, device, folder):
    files = [folder / f"input_{index}.npy" for index in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    tandem("run", model, *files, "--devices", device, "--output-dir", folder)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    for index, expected in enumerate(session.run(None, dict(zip(names, arrays, strict=True)))):
        assert relative_error(np.load(folder / f"output_{index}.npy"), expected) < 1e-4


def check_export(exported, name, device, folder):
    zoo, result = exported
    model = zoo / f"{name}.onnx"
    if name == "minilm" and not model.exists() and "hf_hub_download" in result.stderr:
        pytest.skip("Xenova/all-MiniLM-L6-v2 cannot be downloaded")
    assert model.exists(), result.stderr
    check(model, [np.load(f) for f in sorted(zoo.glob(f"{name}.input_*.npy"))], device, folder)


@on_each_device
@pytest.mark.parametrize("name", EXPORTS)
def test_a_fresh_export(name, device, export, tmp_path):
    check_export(export(), name, device, tmp_path)


@pytest.mark.parametrize("name", ["shufflenet_v2_x1_0", "convnext_tiny"])
def test_an_export_by_torchscript(name, export, tmp_path):
    check_export(export("--legacy", "shufflenet_v2_x1_0", "convnext_tiny"), name, "cpu", tmp_path)


@on_each_device
def test_ultraface(device, tmp_path):
    model = SHARED / "data" / "onnx" / "ultraface-RFB-320.onnx"
    if not model.exists():
        pytest.skip("the folder of real models and pictures is absent")
    image = np.random.default_rng(0).uniform(-1, 1, (1, 3, 240, 320)).astype(np.float32)
    check(model, [image], device, tmp_path)
