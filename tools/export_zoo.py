#!/usr/bin/env python3
"""Writes well-known models as ONNX files, each with a sample of its inputs.

The vision models are fresh exports from PyTorch with seeded random weights. MiniLM is the published
file Xenova/all-MiniLM-L6-v2. For each NAME the folder gets NAME.onnx and NAME.input_0.npy...
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from torch import nn

CLASSIFIERS = [
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "densenet121",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
    "vit_b_16",
]
MODELS = [*CLASSIFIERS, "unet", "minilm"]


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for depth in (inputs, outputs):
        convolution = nn.Conv2d(depth, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNetLevel(nn.Module):
    """Coarse levels rise by transposed convolution and fine ones bilinearly: both are common."""

    def __init__(self, inputs: int, width: int, levels_below: int) -> None:
        super().__init__()
        self.encode = double_convolution(inputs, width)
        if levels_below > 1:
            below: nn.Module = UNetLevel(width, 2 * width, levels_below - 1)
        else:
            below = double_convolution(width, 2 * width)
        if levels_below > 2:
            rise = [nn.Conv2d(2 * width, width, 1), nn.Upsample(scale_factor=2, mode="bilinear")]
        else:
            rise = [nn.ConvTranspose2d(2 * width, width, 2, stride=2)]
        self.coarser = nn.Sequential(nn.MaxPool2d(2), below, *rise)
        self.decode = double_convolution(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.encode(x)
        return self.decode(torch.cat([skip, self.coarser(skip)], 1))


def enliven(model: nn.Module, shape: list[int]) -> None:
    """Untrained models start with layers that pass nothing on, which would hide wrong answers."""
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):
            nn.init.uniform_(parameter, 0.2, 0.6)
        elif not parameter.any():
            nn.init.normal_(parameter, std=0.05)
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train()
        norm.momentum = 1.0
    if norms:
        model(torch.randn(2, *shape[1:]))
    model.eval()


@torch.no_grad()
def export_vision_model(name: str, file: Path, legacy: bool) -> list[np.ndarray]:
    torch.manual_seed(0)
    if name == "unet":
        model, shape = nn.Sequential(UNetLevel(3, 32, 4), nn.Conv2d(32, 2, 1)), [1, 3, 256, 256]
    else:
        model, shape = torchvision.models.get_model(name), [1, 3, 224, 224]
    enliven(model.eval(), shape)
    image = torch.randn(shape)
    options = {"dynamo": False, "opset_version": 14} if legacy else {"external_data": False}
    with torch.enable_grad():  # Or attention takes a shortcut that cannot be exported.
        torch.onnx.export(model, (image,), file, input_names=["image"], verbose=False, **options)
    return [image.numpy()]


def fetch_minilm(file: Path) -> list[np.ndarray]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), file)
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    positions = np.arange(128).reshape(1, 128)
    return [tokens, (positions < 120).astype(np.int64), (positions >= 64).astype(np.int64)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)}; all by default")
    parser.add_argument("--legacy", action="store_true", help="export by TorchScript, in opset 14")
    options = parser.parse_intermixed_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models or MODELS:
        file = options.folder / f"{name}.onnx"
        if name == "minilm":
            inputs = fetch_minilm(file)
        else:
            inputs = export_vision_model(name, file, options.legacy)
        for index, array in enumerate(inputs):
            np.save(options.folder / f"{name}.input_{index}.npy", array)
        print(file, flush=True)


if __name__ == "__main__":
    main()
