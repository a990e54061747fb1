"""Exports a model as its user would, by `torch.onnx.export` with no options but the open axes.

Only DETR has trained weights. The others have seeded random ones, and a small form with the same
operators for the tests.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from torch import nn

from benchmarks.published.sources import download

DETR = "facebook/detr-resnet-50"
OPEN = torch.export.Dim.DYNAMIC


@dataclass
class Export:
    model: nn.Module
    example: dict[str, Any]  # The arguments of `forward`, by name.
    open_axes: dict[str, dict[int, Any]] | None = None
    options: dict[str, Any] = field(default_factory=dict)


def text_model(model: nn.Module, *more_inputs: str) -> Export:
    names = ["input_ids", "attention_mask", *more_inputs]
    example = {name: torch.ones(2, 9 if "decoder" in name else 12).long() for name in names}
    for parameter in model.parameters():
        if parameter.dim() == 1:  # Biases start at 0 and gains at 1, which would hide a mix-up.
            parameter += 0.05 * torch.randn_like(parameter)
    return Export(model, example, {name: {0: OPEN, 1: OPEN} for name in names})


SMALL_ENCODER: dict[str, Any] = {
    "vocab_size": 1000,
    "num_hidden_layers": 2,
    "hidden_size": 96,
    "num_attention_heads": 6,
    "intermediate_size": 128,
}


def bert(small: bool) -> Export:
    config = transformers.BertConfig(**(SMALL_ENCODER if small else {}))
    return text_model(transformers.BertModel(config), "token_type_ids")


def roberta(small: bool) -> Export:
    config = transformers.RobertaConfig(**(SMALL_ENCODER if small else {}))
    return text_model(transformers.RobertaModel(config))


def gpt2(small: bool) -> Export:
    sizes = {"vocab_size": 1000, "n_layer": 2, "n_embd": 96, "n_head": 6} if small else {}
    config = transformers.GPT2Config(use_cache=False, bos_token_id=0, eos_token_id=0, **sizes)
    return text_model(transformers.GPT2LMHeadModel(config))


def llama(small: bool) -> Export:
    smollm2_135m = {
        "vocab_size": 49152,
        "num_hidden_layers": 30,
        "hidden_size": 576,
        "num_attention_heads": 9,
        "intermediate_size": 1536,
    }
    sizes = SMALL_ENCODER if small else smollm2_135m
    config = transformers.LlamaConfig(
        num_key_value_heads=3, tie_word_embeddings=True, use_cache=False, **sizes
    )
    return text_model(transformers.LlamaForCausalLM(config))


def t5(small: bool) -> Export:
    sizes = {"vocab_size": 1000, "num_layers": 2, "d_model": 96, "d_kv": 12, "d_ff": 128}
    # The exporter fails on T5's default form of attention.
    config = transformers.T5Config(
        use_cache=False, attn_implementation="eager", **(sizes if small else {})
    )
    return text_model(transformers.T5ForConditionalGeneration(config), "decoder_input_ids")


def gru(small: bool) -> Export:
    model = nn.GRU(80, 32 if small else 256, num_layers=2, bidirectional=True, batch_first=True)
    return Export(model, {"input": torch.zeros(1, 20 if small else 100, 80)})


def detr(_small: bool) -> Export:
    download(DETR, "model.safetensors")  # Which says so if it is unavailable.
    model = transformers.DetrForObjectDetection.from_pretrained(DETR)
    example = {"pixel_values": torch.zeros(1, 3, 256, 320)}
    return Export(model, example, {"pixel_values": {2: OPEN, 3: OPEN}})


def detector(model: nn.Module, picture: torch.Tensor, spreads: dict[str, float]) -> Export:
    """Scales each layer's weights so that its result on `picture` has a standard deviation of 1.

    An untrained detector gives all its boxes nearly one score, so that rounding would choose among
    them. `spreads` gives other deviations for the layers whose names contain its keys.
    """

    def rescale(spread: float, layer: nn.Module, _: object, result: torch.Tensor) -> torch.Tensor:
        hooks.pop(layer).remove()
        factor = spread / result.std()
        for parameter in layer.parameters():
            parameter *= factor
        return result * factor

    hooks = {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            spread = next((value for part, value in spreads.items() if part in name), 1.0)
            hooks[layer] = layer.register_forward_hook(partial(rescale, spread))
    model.eval()([picture])
    # torch.export rejects torchvision's post-processing, so it takes the older exporter.
    return Export(model, {"images": [picture]}, options={"dynamo": False})


def ssdlite(_small: bool) -> Export:
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return detector(model, torch.rand(3, 320, 320), {})


def mask_rcnn(small: bool) -> Export:
    fewer = {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5, "num_classes": 11}
    height, width = (128, 160) if small else (480, 640)
    model = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None, min_size=height, max_size=width, **(fewer if small else {})
    )
    return detector(model, torch.rand(3, height, width), {"bbox_pred": 0.3})


EXPORTS: dict[str, Callable[[bool], Export]] = {
    make.__name__: make for make in [bert, roberta, gpt2, llama, t5, gru, detr, ssdlite, mask_rcnn]
}


def write(name: str, small: bool, file: Path) -> None:
    torch.manual_seed(0)
    with torch.no_grad():
        export = EXPORTS[name](small)
    torch.onnx.export(
        export.model.eval(),
        (),
        file,
        kwargs=export.example,
        dynamic_shapes=export.open_axes,
        verbose=False,
        **export.options,
    )
