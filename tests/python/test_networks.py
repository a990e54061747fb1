"""The built-in networks against their definitions in PyTorch, and against ONNX Runtime."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch_networks
from PIL import Image
from programs import (
    BIN,
    SHARED,
    attempt,
    centred,
    fetch_weights,
    logits_of,
    relative_error,
    run_onnx_runtime,
    run_tandem,
    succeed,
    tandem,
)
from safetensors.torch import save_file

TOLERANCE = 1e-4

# The input's shape and range, and the layers that the mixed placement gives to OpenCL.
NETWORKS = {
    "lenet5": ((3, 1, 28, 28), 255, "conv2"),
    "alexnet": ((1, 3, 227, 227), 128, "conv[24]"),
    "googlenet": ((1, 3, 224, 224), 128, "inception_*/5x5*"),
    "mobilenet_v1": ((1, 3, 224, 224), 1, "*_depthwise/*"),
    "mobilenet_v1_075_160": ((2, 3, 160, 160), 1, "Conv2d_1*"),
    "inception_v4": ((1, 3, 299, 299), 1, "Mixed_*/Branch_2/*"),
    "resnet18": ((1, 3, 224, 224), 2, "*.downsample.*"),
    "resnet50": ((1, 3, 224, 224), 2, "layer3.*"),
}
CAFFE_FOLDERS = {
    "lenet5": "lenet_model",
    "alexnet": "alexnet_model",
    "googlenet": "googlenet_model",
}


def write_weights(name, model, data):
    if name in CAFFE_FOLDERS:
        for key, value in model.state_dict().items():
            stem = key.replace(".weight", "_w").replace(".bias", "_b")
            file = data / "cnn_data" / CAFFE_FOLDERS[name] / f"{stem}.npy"
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(file, value.numpy())
        return
    save_file(model.state_dict(), data / "model.safetensors")
    kind = name.removesuffix("_075_160")
    result = fetch_weights(kind, data, "--from", data / "model.safetensors")
    assert result.returncode == 0, result.stderr
    if kind != name:
        (data / "cnn_data/mobilenet_v1_1_224_model").rename(data / f"cnn_data/{name}_model")


@dataclass
class Case:
    name: str
    data: Path
    model: object
    array: np.ndarray
    exported_logits: np.ndarray


@pytest.fixture(scope="module", params=NETWORKS)
def case(request, tmp_path_factory):
    name = request.param
    shape, bound, _ = NETWORKS[name]
    array = np.random.default_rng(1).uniform(-bound, bound, shape).astype(np.float32)
    model = torch_networks.seeded(name, array)
    data = tmp_path_factory.mktemp(name)
    write_weights(name, model, data)
    file = data / "exported.onnx"
    tandem("export", name, file, "--weights", data, "--shape", f"input={'x'.join(map(str, shape))}")
    onnx.checker.check_model(file, full_check=True)
    yield Case(name, data, model, array, logits_of(run_onnx_runtime(file, array)))
    shutil.rmtree(data)


def test_the_export_agrees_with_an_independent_definition(case):
    expected = centred(torch_networks.logits(case.model, case.array))
    without_background = case.exported_logits[:, -expected.shape[1] :]
    assert relative_error(centred(without_background), expected) < TOLERANCE


def test_a_split_over_three_apis_agrees_with_onnx_runtime(case):
    devices = ["cpu", "opencl", "vulkan"]
    options = ["--weights", case.data, "--devices", ",".join(devices)]
    layers = json.loads(tandem("plan", case.name, "--json", "--goal", "listed", *options))["layers"]
    for index, layer in enumerate(layers):
        options += ["--pin", f"{layer['name']}={devices[6 * index // len(layers) % 3]}"]
    layers = json.loads(tandem("plan", case.name, "--json", *options))["layers"]
    assert len({layer["device"] for layer in layers}) == 3
    probabilities = run_tandem(case.name, case.array, case.data, *options)
    assert relative_error(logits_of(probabilities), case.exported_logits) < TOLERANCE


@pytest.mark.parametrize("placement", ["cpu", "opencl", "vulkan", "mixed"])
def test_each_placement_agrees_with_onnx_runtime(case, placement):
    options = ["--weights", case.data, "--devices", placement.replace("mixed", "cpu,opencl")]
    if placement == "mixed":
        options += ["--pin", "*=cpu", "--pin", f"{NETWORKS[case.name][2]}=opencl"]
        layers = json.loads(tandem("plan", case.name, "--json", *options))["layers"]
        assert len({layer["device"] for layer in layers}) == 2
    probabilities = run_tandem(case.name, case.array, case.data, *options)
    assert relative_error(logits_of(probabilities), case.exported_logits) < TOLERANCE


PROGRAMS = {
    "lenet5": ["graph_lenet"],
    "alexnet": ["graph_alexnet"],
    "googlenet": ["graph_googlenet"],
    "mobilenet_v1": ["graph_mobilenet"],
    "mobilenet_v1_075_160": ["graph_mobilenet", "--model-id=1"],
    "inception_v4": ["graph_inception_v4"],
}


def preprocess(name, pixels):
    if name in ("alexnet", "googlenet"):
        pixels = pixels[:, :, ::-1] - np.array([104.01, 116.67, 122.68])
    elif name != "lenet5":
        pixels = pixels / 127.5 - 1
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def top_five(output):
    assert output.endswith("Test passed\n")
    rows = re.findall(r"^(\d\.\d{4}) - \[id = (\d+)\], class \2$", output, re.MULTILINE)
    return [int(index) for _, index in rows], [float(score) for score, _ in rows]


def test_the_graph_program_ranks_a_picture_as_the_definition_does(case):
    if case.name not in PROGRAMS:
        pytest.skip("there is no graph_* program for this network")
    _, channels, height, width = case.array.shape
    pixels = np.random.default_rng(2).integers(0, 256, (height, width, channels), np.uint8)
    Image.fromarray(pixels.squeeze()).save(case.data / "picture.ppm")
    classes = case.exported_logits.shape[1]
    (case.data / "labels.txt").write_text("".join(f"class {i}\n" for i in range(classes)))
    logits = torch_networks.logits(case.model, preprocess(case.name, pixels))[0]
    best = np.argsort(-logits)[:5]

    program, *options = PROGRAMS[case.name]
    command = [BIN / program, *options, f"--data={case.data}", f"--image={case.data}/picture.ppm"]
    command.append(f"--labels={case.data}/labels.txt")
    pinned = [["--pin", "Mixed_*/Branch_2/*=opencl"]] if case.name == "inception_v4" else []
    for extra in [[], *pinned]:
        indices, scores = top_five(succeed(*command, *extra))
        assert indices == list(best + classes - len(logits))
        assert scores == pytest.approx(np.exp(logits[best]) / np.exp(logits).sum(), abs=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "mobilenet_v1", "inception_v4"])
def test_trained_weights_name_the_cat(name, tmp_path):
    photo = SHARED / "data/images/chelsea.png"
    if not photo.exists():
        pytest.skip("the folder of real models and pictures is absent")
    result = fetch_weights(name, tmp_path)
    if "cannot download" in result.stderr:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr

    best = tandem("run", name, photo, "--weights", tmp_path, "--top", 1, "--output-dir", tmp_path)
    assert re.search(r"\b(tabby|tiger|Egyptian) cat\b", best)
    if name.startswith("resnet"):
        from_picture = logits_of(np.load(tmp_path / "output_0.npy"))
        model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        array = transform(Image.open(photo).convert("RGB"))[None].numpy()
        expected = centred(torch_networks.logits(model, array))
        from_array = logits_of(run_tandem(name, array, tmp_path, "--weights", tmp_path))
        assert relative_error(from_array, expected) < TOLERANCE
        # Pillow resizes in fixed point, so some pixels differ by one level.
        assert relative_error(from_picture, expected) < 2e-3
    shutil.rmtree(tmp_path)


def test_the_fetcher_refuses_another_architecture_and_keeps_what_is_there(tmp_path):
    file = tmp_path / "lenet.safetensors"
    save_file(torch_networks.lenet5().state_dict(), file)
    result = fetch_weights("resnet18", tmp_path, "--from", file)
    assert result.returncode == 1
    assert "lacks 'fc.weight'" in result.stderr
    assert not (tmp_path / "cnn_data").exists()

    save_file(timm.create_model("resnet18").state_dict(), file)
    assert fetch_weights("resnet18", tmp_path, "--from", file).returncode == 0
    assert "--force" in fetch_weights("resnet18", tmp_path, "--from", file).stderr
    assert fetch_weights("resnet18", tmp_path, "--from", file, "--force").returncode == 0
    assert attempt(BIN / "tandem", "plan", "resnet18", "--weights", tmp_path).returncode == 0
