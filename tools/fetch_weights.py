#!/usr/bin/env python3
"""Downloads a built-in network's trained weights, and writes the folder that --weights reads."""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

try:
    import numpy as np
    from huggingface_hub import hf_hub_download
    from numpy.typing import NDArray
    from safetensors.numpy import load_file
except ModuleNotFoundError as missing:
    sys.exit(f"fetch_weights: {missing}; run: pip install numpy huggingface_hub safetensors")

Tensors = dict[str, NDArray[np.float32]]

# timm's repositories do not name their classes; this one has the same 1000, in the same order.
LABEL_REPOSITORY = "microsoft/resnet-50"
IMAGENET_CLASSES = 1000
# Far enough below any trained logit that the added class takes no probability from the others.
BACKGROUND_LOGIT = -30.0

SLIM_NORM_NAMES = {
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
    "gamma": "weight",
    "beta": "bias",
}


class FetchError(Exception):
    """A failure whose message is meant for the user."""


def convert_resnet(source: Tensors) -> Tensors:
    """The built-in ResNets use timm's own names."""
    names = {"fc.weight", *(name for name in source if not name.endswith("num_batches_tracked"))}
    return {name: source[name] for name in names}


def slim_norm(source: Tensors, module: str, stem: str) -> Tensors:
    return {
        f"{stem}_BatchNorm_{ours}": source[f"{module}.{theirs}"]
        for ours, theirs in SLIM_NORM_NAMES.items()
    }


def convert_mobilenet(source: Tensors) -> Tensors:
    """From the MobileNetV1ForImageClassification of transformers."""
    units = [("conv_stem", "Conv2d_0", "weights")]
    for block in range(13):
        units.append((f"layer.{2 * block}", f"Conv2d_{block + 1}_depthwise", "depthwise_weights"))
        units.append((f"layer.{2 * block + 1}", f"Conv2d_{block + 1}_pointwise", "weights"))

    result = {
        "Logits_Conv2d_1c_1x1_weights": source["classifier.weight"][:, :, None, None],
        "Logits_Conv2d_1c_1x1_biases": source["classifier.bias"],
    }
    for module, stem, suffix in units:
        kernel = source[f"mobilenet_v1.{module}.convolution.weight"]
        result[f"{stem}_{suffix}"] = kernel[:, 0] if suffix == "depthwise_weights" else kernel
        result |= slim_norm(source, f"mobilenet_v1.{module}.normalization", stem)
    return result


def inception_units() -> dict[str, str]:
    """The start of the file names of each convolution, by its module in timm."""

    def chain(branch: int, steps: str) -> dict[str, str]:
        return {f"branch{branch}.{i}": f"{branch}_Conv2d_{s}" for i, s in enumerate(steps.split())}

    ends = {"branch0": "0_Conv2d_0a", "branch3.1": "3_Conv2d_0b"}
    forks = {"1_0": "0a", "1_1a": "0b", "1_1b": "0c"}
    forks |= {"2_0": "0a", "2_1": "0b", "2_2": "0c", "2_3a": "0d", "2_3b": "0e"}
    blocks = {
        "3a": {"conv": "1_Conv2d_0a"},
        "4a": chain(0, "0a 1a") | chain(1, "0a 0b 0c 1a"),
        "5a": {"conv": "0_Conv2d_1a"},
        "5b 5c 5d 5e": ends | chain(1, "0a 0b") | chain(2, "0a 0b 0c"),
        "6a": {"branch0": "0_Conv2d_1a"} | chain(1, "0a 0b 1a"),
        "6b 6c 6d 6e 6f 6g 6h": ends | chain(1, "0a 0b 0c") | chain(2, "0a 0b 0c 0d 0e"),
        "7a": chain(0, "0a 1a") | chain(1, "0a 0b 0c 1a"),
        "7b 7c 7d": ends | {f"branch{m}": f"{m[0]}_Conv2d_{step}" for m, step in forks.items()},
    }

    units = {f"features.{i}": f"Conv2d_{step}" for i, step in enumerate(["1a", "2a", "2b"])}
    ordered = [(block, modules) for names, modules in blocks.items() for block in names.split()]
    for index, (block, modules) in enumerate(ordered, start=len(units)):
        for module, stem in modules.items():
            units[f"features.{index}.{module}"] = f"Mixed_{block}_Branch_{stem}"
    return units


def convert_inception(source: Tensors) -> Tensors:
    """From timm's InceptionV4, which lacks the background class 0."""
    result = {
        "Logits_Logits_weights": np.insert(source["last_linear.weight"], 0, 0.0, axis=0),
        "Logits_Logits_biases": np.insert(source["last_linear.bias"], 0, BACKGROUND_LOGIT),
    }
    for module, start in inception_units().items():
        kernel = source[f"{module}.conv.weight"]
        stem = f"{start}_{kernel.shape[2]}x{kernel.shape[3]}"
        result |= slim_norm(source, f"{module}.bn", stem)
        # The folder has no gamma, but gamma * (w x - mean) is (gamma w) x - gamma mean.
        gamma = result.pop(f"{stem}_BatchNorm_gamma")
        result[f"{stem}_weights"] = kernel * gamma[:, None, None, None]
        result[f"{stem}_BatchNorm_moving_mean"] = result[f"{stem}_BatchNorm_moving_mean"] * gamma
    return result


@dataclass(frozen=True)
class Network:
    repository: str
    folder: str
    convert: Callable[[Tensors], Tensors]
    has_background: bool = False


NETWORKS = {
    "resnet18": Network("timm/resnet18.a1_in1k", "resnet18_model", convert_resnet),
    "resnet50": Network("timm/resnet50.a1_in1k", "resnet50_model", convert_resnet),
    "mobilenet_v1": Network(
        "google/mobilenet_v1_1.0_224", "mobilenet_v1_1_224_model", convert_mobilenet, True
    ),
    "inception_v4": Network(
        "timm/inception_v4.tf_in1k", "inceptionv4_model", convert_inception, True
    ),
}


def download(repository: str, name: str) -> Path:
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The client's exceptions have no common base.
        raise FetchError(f"cannot download {name} of {repository}: {error}") from error


def read_weights(network: Network, file: Path) -> Tensors:
    try:
        source = load_file(file)
    except Exception as error:  # Likewise.
        raise FetchError(f"cannot read {file}: {error}") from error
    if unsafe := [name for name in source if Path(name).name != name]:
        raise FetchError(f"{file} has a tensor named '{unsafe[0]}', which is not a file name")
    try:
        return network.convert({name: value.astype(np.float32) for name, value in source.items()})
    except KeyError as error:
        raise FetchError(f"{file} is not like {network.repository}: it lacks {error}") from error


def fetch_labels(network: Network) -> list[str]:
    names = json.loads(download(LABEL_REPOSITORY, "config.json").read_bytes())["id2label"]
    labels = [names[str(index)] for index in range(IMAGENET_CLASSES)]
    return ["background", *labels] if network.has_background else labels


def write_folder(folder: Path, weights: Tensors, labels: list[str] | None) -> None:
    """Fills a new folder first, so that a failure never leaves old and new weights mixed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fetch-") as scratch:
        fresh = Path(scratch, folder.name)
        fresh.mkdir()
        for name, value in weights.items():
            np.save(fresh / f"{name}.npy", value)
        if labels is not None:
            (fresh / "labels.txt").write_text("\n".join(labels) + "\n", encoding="utf-8")
        if folder.exists():
            shutil.move(folder, Path(scratch, "replaced"))
        fresh.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("folder", type=Path, help="gets cnn_data; give it to --weights or --data")
    parser.add_argument(
        "--from",
        dest="file",
        type=Path,
        metavar="FILE.safetensors",
        help="convert this file, and download nothing, not even labels",
    )
    parser.add_argument("--force", action="store_true", help="replace the network's folder")
    arguments = parser.parse_args()

    network = NETWORKS[arguments.network]
    folder = arguments.folder / "cnn_data" / network.folder
    try:
        if folder.exists() and not arguments.force:
            raise FetchError(f"{folder} exists; --force replaces it")
        file = arguments.file or download(network.repository, "model.safetensors")
        weights = read_weights(network, file)
        write_folder(folder, weights, None if arguments.file else fetch_labels(network))
    except (FetchError, OSError) as error:
        sys.exit(f"fetch_weights: {error}")
    print(f"Wrote {len(weights)} weights{'' if arguments.file else ' and labels.txt'} to {folder}")


if __name__ == "__main__":
    main()
