"""The networks that the benchmarks run, by kind, with seeded random weights.

As a program, it writes FOLDER/KIND/NAME.onnx with a sample input beside it, for the CPU benchmark.
Needs torch, torchvision, timm, transformers and onnx.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from torch import nn

# Tandem's kernels and cost models were tuned on this kind. The CPU's were also tuned on resnext50,
# regnet_y, convnext_v2, deit_small, bert_base and deeplab_v3, and the GPUs' on those of the set.
TUNED_ON = "classic"
GPUS_TUNED_ON = {
    "regnet_y",
    "convnext_v2",
    "deit_small",
    "swin_tiny",
    "bert_base",
    "whisper_tiny_encoder",
}
PICTURE = (3, 224, 224)
VOCABULARY = 30522


class OneOutput(nn.Module):
    """Gives one tensor for a model that returns a structure."""

    def __init__(self, model: nn.Module, run: Callable[[Any, torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.run(self.model, x)


def last_hidden_state(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return model(x).last_hidden_state


def bert() -> nn.Module:
    from transformers import BertConfig, BertModel

    def run(model: nn.Module, tokens: torch.Tensor) -> torch.Tensor:
        return model.encoder(model.embeddings(tokens)).last_hidden_state

    return OneOutput(BertModel(BertConfig(vocab_size=VOCABULARY), add_pooling_layer=False), run)


def whisper_encoder() -> nn.Module:
    from transformers import WhisperConfig, WhisperModel

    return OneOutput(WhisperModel(WhisperConfig()).encoder, last_hidden_state)


def deeplab() -> nn.Module:
    model = torchvision.models.get_model("deeplabv3_mobilenet_v3_large", weights_backbone=None)
    return OneOutput(model, lambda model, x: model(x)["out"])


def ssdlite() -> nn.Module:
    """Up to its boxes and scores, without the suppression of overlaps."""

    def run(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
        return torch.cat(list(model.head(list(model.backbone(x).values())).values()), -1)

    name = "ssdlite320_mobilenet_v3_large"
    return OneOutput(torchvision.models.get_model(name, weights_backbone=None), run)


def googlenet() -> nn.Module:
    return torchvision.models.googlenet(aux_logits=False, init_weights=False)


@dataclass(frozen=True)
class Network:
    kind: str
    # A function that builds it, or its name in timm.
    source: str | Callable[[], nn.Module]
    # Without the batch. An input of one axis holds tokens.
    shape: tuple[int, ...] = PICTURE

    def sample(self, batch: int, seed: int = 0) -> torch.Tensor:
        generator = torch.Generator().manual_seed(seed)
        if len(self.shape) == 1:
            return torch.randint(VOCABULARY, (batch, *self.shape), generator=generator)
        return 2 * torch.rand((batch, *self.shape), generator=generator) - 1

    @torch.no_grad()
    def create(self) -> nn.Module:
        """In evaluation mode, with each batch norm folded into its convolution."""
        torch.manual_seed(0)
        model = timm.create_model(self.source) if isinstance(self.source, str) else self.source()
        for parameter in model.eval().parameters():
            # Some layers start at or near zero, which would hide wrong answers before them.
            if parameter.abs().max() < 1e-3:
                nn.init.normal_(parameter, std=0.1)
        if any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules()):
            fold_batch_norms(model, self.sample(1, seed=1))
        return model.requires_grad_(False)


def fold_batch_norms(model: nn.Module, sample: torch.Tensor) -> None:
    """Folds norms that scale the sample's values to about 1, so that none vanish or overflow."""
    makers: dict[torch.Tensor, nn.Conv2d] = {}

    def note(convolution: nn.Conv2d, _: object, output: torch.Tensor) -> None:
        makers[output] = convolution

    def fold(norm: nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        convolution = makers[inputs[0]]
        scale = inputs[0].square().mean().rsqrt()
        shift = 0.1 * torch.randn(norm.num_features)
        convolution.weight *= scale
        old_bias = 0 if convolution.bias is None else convolution.bias
        convolution.bias = nn.Parameter(old_bias * scale + shift)
        norm.reset_parameters()
        return inputs[0] * scale + shift[:, None, None]

    layers = dict(model.named_modules())
    norms = {path: norm for path, norm in layers.items() if isinstance(norm, nn.BatchNorm2d)}
    hooks = [norm.register_forward_pre_hook(fold) for norm in norms.values()]
    hooks += [c.register_forward_hook(note) for c in layers.values() if isinstance(c, nn.Conv2d)]
    model(sample)
    for hook in hooks:
        hook.remove()
    for path, norm in norms.items():
        # timm keeps the activation inside the norm.
        model.set_submodule(path, getattr(norm, "act", nn.Identity()))


NETWORKS = {
    "mobilenet_v1": Network(TUNED_ON, "mobilenetv1_100"),
    "googlenet": Network(TUNED_ON, googlenet),
    "inception_v4": Network(TUNED_ON, "inception_v4", (3, 299, 299)),
    "resnet50": Network(TUNED_ON, "resnet50"),
    "resnext50": Network("convolutional", "resnext50_32x4d"),
    "mobilenet_v4": Network("convolutional", "mobilenetv4_conv_medium"),
    "regnet_y": Network("squeeze-and-excite", "regnety_016"),
    "efficientnet_v2": Network("squeeze-and-excite", "efficientnetv2_rw_t"),
    "convnext_v2": Network("hybrid", "convnextv2_nano"),
    "mobilevit": Network("hybrid", "mobilevit_s", (3, 256, 256)),
    "deit_small": Network("vision-transformer", "deit_small_patch16_224"),
    "swin_tiny": Network("vision-transformer", "swin_tiny_patch4_window7_224"),
    "bert_base": Network("text-and-speech", bert, (128,)),
    "whisper_tiny_encoder": Network("text-and-speech", whisper_encoder, (80, 3000)),
    "ssdlite": Network("detector-and-segmenter", ssdlite, (3, 320, 320)),
    "deeplab_v3": Network("detector-and-segmenter", deeplab, (3, 320, 320)),
}


def export(model: nn.Module, sample: torch.Tensor, file: Path) -> None:
    """Writes the model, and the sample beside it as NAME.input_0.npy."""
    torch.onnx.export(model, (sample,), file, opset_version=17, dynamo=False)
    np.save(file.with_suffix(".input_0.npy"), sample.cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options = parser.parse_args()
    for name in options.networks:
        network = NETWORKS[name]
        file = options.folder / network.kind / f"{name}.onnx"
        file.parent.mkdir(parents=True, exist_ok=True)
        export(network.create(), network.sample(1), file)
        print(file, flush=True)


if __name__ == "__main__":
    main()
