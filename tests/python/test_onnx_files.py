"""Files as PyTorch's exporter writes them."""

import numpy as np
import onnx
import pytest
import torch
from programs import relative_error, run_onnx_runtime, run_tandem, tandem
from torch import nn


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.BatchNorm2d(16),
        nn.Hardswish(),
        nn.Conv2d(16, 32, (1, 5), padding=(0, 4), dilation=2, groups=4),
        nn.ReLU6(),
        nn.AvgPool2d(3, 2, padding=1, ceil_mode=True),
        nn.PixelShuffle(2),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(8, 100),
        nn.GELU(),
    ).eval()


@pytest.mark.parametrize("dynamo", [True, False])
def test_an_export_with_an_open_batch_runs_and_can_be_saved_again(dynamo, tmp_path):
    model = small_network()
    file = tmp_path / "model.onnx"
    options = (
        {"dynamic_shapes": ({0: torch.export.Dim("batch")},), "external_data": True}
        if dynamo
        else {"dynamic_axes": {"x": {0: "batch"}}}
    )
    example = (torch.zeros(2, 3, 20, 24),)
    torch.onnx.export(model, example, file, input_names=["x"], dynamo=dynamo, **options)
    assert (tmp_path / "model.onnx.data").exists() == dynamo

    array = np.random.default_rng(0).normal(size=(3, 3, 20, 24)).astype(np.float32)
    expected = model(torch.from_numpy(array)).detach().numpy()
    assert relative_error(run_tandem(file, array, tmp_path), expected) < 1e-5

    tandem("export", file, tmp_path / "saved.onnx", "--shape", "x=3x3x20x24")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    assert relative_error(run_onnx_runtime(tmp_path / "saved.onnx", array), expected) < 1e-5
