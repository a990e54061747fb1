"""The built-in networks as others define them, with seeded weights that keep signals alive."""

from collections import OrderedDict

import timm
import torch
import transformers
from torch import nn


def named(**layers):
    return nn.Sequential(OrderedDict(layers))


def lrn():
    return nn.LocalResponseNorm(5, alpha=1e-4, beta=0.75, k=1)


def lenet5():
    return named(
        conv1=nn.Conv2d(1, 20, 5),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(20, 50, 5),
        pool2=nn.Sequential(nn.MaxPool2d(2), nn.Flatten()),
        ip1=nn.Linear(800, 500),
        relu=nn.ReLU(),
        ip2=nn.Linear(500, 10),
    )


def alexnet():
    return named(
        conv1=nn.Conv2d(3, 96, 11, stride=4),
        after1=nn.Sequential(nn.ReLU(), lrn(), nn.MaxPool2d(3, 2)),
        conv2=nn.Conv2d(96, 256, 5, padding=2, groups=2),
        after2=nn.Sequential(nn.ReLU(), lrn(), nn.MaxPool2d(3, 2)),
        conv3=nn.Conv2d(256, 384, 3, padding=1),
        after3=nn.ReLU(),
        conv4=nn.Conv2d(384, 384, 3, padding=1, groups=2),
        after4=nn.ReLU(),
        conv5=nn.Conv2d(384, 256, 3, padding=1, groups=2),
        after5=nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2), nn.Flatten()),
        fc6=nn.Linear(9216, 4096),
        after6=nn.ReLU(),
        fc7=nn.Linear(4096, 4096),
        after7=nn.ReLU(),
        fc8=nn.Linear(4096, 1000),
    )


class GoogLeNet(nn.Module):
    """Its modules are named as the files of its weights."""

    BLOCKS = (
        ("3a", 192, 64, 96, 128, 16, 32, 32),
        ("3b", 256, 128, 128, 192, 32, 96, 64),
        ("4a", 480, 192, 96, 208, 16, 48, 64),
        ("4b", 512, 160, 112, 224, 24, 64, 64),
        ("4c", 512, 128, 128, 256, 24, 64, 64),
        ("4d", 512, 112, 144, 288, 32, 64, 64),
        ("4e", 528, 256, 160, 320, 32, 128, 128),
        ("5a", 832, 256, 160, 320, 32, 128, 128),
        ("5b", 832, 384, 192, 384, 48, 128, 128),
    )

    def __init__(self):
        super().__init__()
        self.add("conv1", "7x7_s2", nn.Conv2d(3, 64, 7, stride=2, padding=3))
        self.add("conv2", "3x3_reduce", nn.Conv2d(64, 64, 1))
        self.add("conv2", "3x3", nn.Conv2d(64, 192, 3, padding=1))
        for name, inputs, one, reduce3, three, reduce5, five, projection in self.BLOCKS:
            block = f"inception_{name}"
            self.add(block, "1x1", nn.Conv2d(inputs, one, 1))
            self.add(block, "3x3_reduce", nn.Conv2d(inputs, reduce3, 1))
            self.add(block, "3x3", nn.Conv2d(reduce3, three, 3, padding=1))
            self.add(block, "5x5_reduce", nn.Conv2d(inputs, reduce5, 1))
            self.add(block, "5x5", nn.Conv2d(reduce5, five, 5, padding=2))
            self.add(block, "pool_proj", nn.Conv2d(inputs, projection, 1))
        self.add("loss3", "classifier", nn.Linear(1024, 1000))

    def add(self, block, layer, module):
        self.add_module(f"{block}/{block}_{layer}", module)

    def chain(self, x, block, *layers):
        for layer in layers:
            x = self.get_submodule(f"{block}/{block}_{layer}")(x).relu()
        return x

    def forward(self, x):
        pool = nn.MaxPool2d(3, 2, ceil_mode=True)
        x = lrn()(pool(self.chain(x, "conv1", "7x7_s2")))
        x = pool(lrn()(self.chain(x, "conv2", "3x3_reduce", "3x3")))
        for name, *_ in self.BLOCKS:
            block = f"inception_{name}"
            branches = [
                self.chain(x, block, "1x1"),
                self.chain(x, block, "3x3_reduce", "3x3"),
                self.chain(x, block, "5x5_reduce", "5x5"),
                self.chain(nn.functional.max_pool2d(x, 3, 1, 1), block, "pool_proj"),
            ]
            x = torch.cat(branches, 1)
            x = pool(x) if name in ("3b", "4e") else x
        return self.get_submodule("loss3/loss3_classifier")(x.mean((2, 3)))


def mobilenet(width):
    config = transformers.MobileNetV1Config(depth_multiplier=width, num_labels=1001)
    return transformers.MobileNetV1ForImageClassification(config)


DEFINITIONS = {
    "lenet5": lenet5,
    "alexnet": alexnet,
    "googlenet": GoogLeNet,
    "mobilenet_v1": lambda: mobilenet(1.0),
    "mobilenet_v1_075_160": lambda: mobilenet(0.75),
    "inception_v4": lambda: timm.create_model("inception_v4"),
    "resnet18": lambda: timm.create_model("resnet18"),
    "resnet50": lambda: timm.create_model("resnet50"),
}


@torch.no_grad()
def logits(model, array):
    result = model(torch.from_numpy(array))
    return getattr(result, "logits", result).numpy()


@torch.no_grad()
def seeded(name, array):
    """Every weight differs, so that no swap goes unseen, and the logits on `array` spread by 2."""
    torch.manual_seed(0)
    model = DEFINITIONS[name]().eval()
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(module.weight, nonlinearity="relu")
        elif isinstance(module, nn.BatchNorm2d):
            module.weight.uniform_(0.7, 1.3)
            module.running_mean.uniform_(-0.1, 0.1)
            module.running_var.uniform_(0.7, 1.3)
        if isinstance(getattr(module, "bias", None), torch.Tensor):
            module.bias.uniform_(-0.1, 0.1)
    classifier = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
    classifier.weight *= 2 / logits(model, array).std().item()
    return model
