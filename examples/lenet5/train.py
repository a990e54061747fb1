#!/usr/bin/env python3
"""Trains LeNet-5 on Fashion-MNIST, and writes its weights, labels and sample pictures.

Needs torch, numpy and pillow, and the data set of Debian's dataset-fashion-mnist package.
"""

import argparse
import gzip
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

CLASSES = [
    "T-shirt",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
BATCH = 128
REQUIRED_ACCURACY = 0.9


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The pictures, as Nx1x28x28 floats from 0 to 255, and their classes."""

    def values(name: str, header_bytes: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header_bytes).copy())

    return values("images-idx3", 16).reshape(-1, 1, 28, 28).float(), values("labels-idx1", 8).long()


def lenet5() -> nn.Sequential:
    layers = OrderedDict(
        conv1=nn.Conv2d(1, 20, 5),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(20, 50, 5),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        ip1=nn.Linear(800, 500),
        relu=nn.ReLU(),
        ip2=nn.Linear(500, 10),
    )
    return nn.Sequential(layers).to(memory_format=torch.channels_last)


def train(pictures: torch.Tensor, classes: torch.Tensor, epochs: int) -> nn.Sequential:
    """A network that takes raw pixels, with weights that float16 holds exactly."""
    mean, deviation = pictures.mean(), pictures.std()
    pictures = (pictures - mean) / deviation
    network = lenet5()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    steps = epochs * -(-len(pictures) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for epoch in range(epochs):
        losses = []
        for batch in torch.split(torch.randperm(len(pictures)), BATCH):
            loss = nn.functional.cross_entropy(network(pictures[batch]), classes[batch])
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
        print(f"epoch {epoch + 1} of {epochs}: loss {np.mean(losses):.4f}", flush=True)

    with torch.no_grad():
        # conv1 has no padding, so it can take over the normalisation exactly.
        weight = network.get_parameter("conv1.weight").div_(deviation)
        network.get_parameter("conv1.bias").sub_(mean * weight.sum(dim=(1, 2, 3)))
        for parameter in network.parameters():
            parameter.copy_(parameter.half())
    return network


def accuracy(network: nn.Module, pictures: torch.Tensor, classes: torch.Tensor) -> float:
    with torch.no_grad():
        scores = torch.cat([network(batch) for batch in torch.split(pictures, BATCH)])
    return float((scores.argmax(dim=1) == classes).double().mean())


def write_weights(network: nn.Module, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, parameter in network.named_parameters():
        layer, kind = name.split(".")
        np.save(folder / f"{layer}_{kind[0]}.npy", parameter.detach().half().contiguous().numpy())


def write_samples(pictures: torch.Tensor, classes: torch.Tensor, folder: Path) -> None:
    """The first picture of each class, whether or not the network gets it right."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for index, label in enumerate(CLASSES):
        name = label.lower().replace(" ", "-") + ".png"
        Image.fromarray(pictures[classes == index][0, 0].byte().numpy()).save(folder / name)
        lines.append(f"{name} {index}\n")
    (folder / "list.txt").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=Path(__file__).parent)
    parser.add_argument("--epochs", type=int, default=6)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = train(*read_split(arguments.data, "train"), arguments.epochs)
    pictures, classes = read_split(arguments.data, "t10k")
    score = accuracy(network, pictures, classes)
    print(f"accuracy on {len(classes)} test pictures: {score:.2%}")
    if score < REQUIRED_ACCURACY:
        raise SystemExit(f"that is below {REQUIRED_ACCURACY:.0%}, so nothing was written")

    folder = arguments.output / "cnn_data" / "lenet_model"
    write_weights(network, folder)
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in CLASSES))
    write_samples(pictures, classes, arguments.output / "samples")


if __name__ == "__main__":
    main()
