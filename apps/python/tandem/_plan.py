"""A model's plan as data."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from tandem._drawing import Box, draw


@dataclass(frozen=True)
class Offer:
    """What one eligible device makes of a layer: a time, or a refusal."""

    device: str
    ms: float | None = None
    measured: bool = False
    """Or else the time is the plugin's estimate."""
    refusal: str | None = None


@dataclass(frozen=True)
class Sharing:
    """How a layer is divided between devices."""

    by: Literal["rows", "channels", "batch"]
    shares: dict[str, float]
    """Each device's fraction."""
    overlap: int
    """How many rows two devices may both compute, rather than meet to exchange them."""


@dataclass(frozen=True)
class Layer:
    name: str
    op: str
    device: str
    reason: str
    partition: int
    merged: list[str]
    """Layers that were folded into this one, such as its batch norm."""
    warnings: list[str]
    offers: list[Offer]
    sharing: Sharing | None = None
    """If it is shared, `device` and `partition` are those of its largest share."""


@dataclass(frozen=True)
class Partition:
    """Layers that one device runs as a unit."""

    device: str
    layers: list[str]
    after: list[int]
    """The partitions whose results it reads."""


@dataclass(frozen=True)
class Transfer:
    """One end is "host", the memory of the CPU and of the caller."""

    value: str
    source: str
    destination: str
    bytes: int
    method: Literal["copy", "map"]


@dataclass(frozen=True)
class Candidate:
    description: str
    predicted_ms: float
    measured_ms: float | None


@dataclass(frozen=True)
class SmallInputs:
    """A placement that is faster at the low end of the dimensions' ranges."""

    max_elements: int
    """It runs the requests with at most so many elements in all inputs."""
    devices: list[str]
    """One for each layer."""


@dataclass(frozen=True)
class PrecisionOption:
    """One precision for a convolution or matrix product, and the layers that follow from it."""

    layer: str
    precision: Literal["f32", "f16", "bf16", "int8"]
    ms: float
    error: float
    """Of the outputs, with all else in float32."""
    chosen: bool


@dataclass(frozen=True)
class Accuracy:
    """What `max_error` led to."""

    error: float
    ms: float
    float32_ms: float
    options: list[PrecisionOption]


@dataclass(frozen=True, repr=False)
class Plan:
    layers: list[Layer]
    partitions: list[Partition]
    transfers: list[Transfer]
    replicas: list[list[str]]
    """Further placements that take whole submitted requests: a device for each layer."""
    candidates: list[Candidate]
    """The chosen way to run the model, then those that it beat."""
    small_inputs: SmallInputs | None = None
    accuracy: Accuracy | None = None

    def __repr__(self) -> str:
        counts = Counter(layer.device for layer in self.layers)
        placed = ", ".join(f"{count} on {device}" for device, count in counts.items())
        return f"<tandem.Plan, layers: {placed or 'none'}>"

    def _repr_svg_(self) -> str:
        return draw([Box(part.device, part.layers, part.after) for part in self.partitions])


def read_layer(layer: dict[str, Any]) -> Layer:
    offers = [Offer(**offer) for offer in layer["offers"]]
    sharing = Sharing(**layer["sharing"]) if layer["sharing"] else None
    fields: dict[str, Any] = {"offers": offers, "sharing": sharing}
    return Layer(**layer | fields)


def _read_accuracy(accuracy: dict[str, Any]) -> Accuracy:
    # JSON has no infinity, so one arrives as None.
    options = [
        PrecisionOption(**option | ({"error": math.inf} if option["error"] is None else {}))
        for option in accuracy["options"]
    ]
    return Accuracy(accuracy["error"], accuracy["ms"], accuracy["float32_ms"], options)


def read_plan(plan: dict[str, Any]) -> Plan:
    return Plan(
        [read_layer(layer) for layer in plan["layers"]],
        [Partition(**partition) for partition in plan["partitions"]],
        [
            Transfer(move["value"], move["from"], move["to"], move["bytes"], move["method"])
            for move in plan["transfers"]
        ],
        plan["replicas"],
        [Candidate(**candidate) for candidate in plan["candidates"]],
        SmallInputs(**plan["small_inputs"]) if plan["small_inputs"] else None,
        _read_accuracy(plan["accuracy"]) if plan["accuracy"] else None,
    )
