"""A camera's frames as a model's input."""

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tandem._error import Error, choose
from tandem._pictures import for_each_channel
from tandem.lib import _native


@dataclass(frozen=True)
class Frames:
    """What a camera gives, and how a model wants it. It is for `tandem.load(..., frames=...)`."""

    format: Literal["rgb", "bgr", "nv12", "yuyv"]
    width: int
    height: int
    _: KW_ONLY
    stride: int | None = None
    """The bytes from the start of one row to the next, if rows have padding."""
    colour_space: Literal["bt601", "bt709", "jpeg"] = "bt601"
    fit: Literal["stretch", "crop", "letterbox"] = "stretch"
    crop: float = 1
    """The share to keep, of the largest middle part that has the model's proportions."""
    fill: float = 0
    """The grey of a letterbox's bars, from 0 to 255."""
    mean: float | Sequence[float] | None = None
    """The model gets (pixel - mean) * scale. A built-in network knows these and its order."""
    scale: float | Sequence[float] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None
    input: str | None = None
    """The one that takes the picture, if that is not the first."""


@dataclass(frozen=True)
class FrameMapping:
    """Where the picture that a model sees lies in the frame."""

    left: float
    top: float
    x_scale: float
    """The frame's pixels for one of the picture's."""
    y_scale: float
    width: int
    """Of the model's picture."""
    height: int

    def to_frame(self, points: ArrayLike, *, fractions: bool = False) -> NDArray[np.float64]:
        """The last axis holds x and y in turn, so it may be a point or the corners of a box.

        They count the pixels of the model's picture or, with `fractions`, go from 0 to 1.
        """
        given = np.asarray(points, np.float64)
        if not given.ndim or given.shape[-1] % 2:
            raise Error(f"the last axis must hold pairs of x and y, but the shape is {given.shape}")
        pairs = given.reshape(-1, 2) * ((self.width, self.height) if fractions else (1, 1))
        return (pairs * (self.x_scale, self.y_scale) + (self.left, self.top)).reshape(given.shape)


def native_frames(frames: Frames, built_in: str) -> _native.FrameOptions:
    """`built_in` is the name of such a network, or empty."""
    known = _native.built_in_preprocessing(built_in)
    orders = _native.ChannelOrder.__members__
    order = frames.channel_order
    sizes = [operator.index(size) for size in (frames.width, frames.height, frames.stride or 0)]
    if max(map(abs, sizes)) >= 2**63:
        raise Error(f"a frame's width, height and stride cannot be {sizes}")
    return _native.FrameOptions(
        choose("format", frames.format, _native.PixelFormat.__members__),
        sizes[0],
        sizes[1],
        sizes[2],
        choose("colour_space", frames.colour_space, _native.ColourSpace.__members__),
        choose("fit", frames.fit, _native.Fit.__members__),
        frames.crop,
        frames.fill,
        known.mean if frames.mean is None else for_each_channel("mean", frames.mean),
        known.scale if frames.scale is None else for_each_channel("scale", frames.scale),
        (known.order if order is None else choose("channel_order", order, orders)) == orders["bgr"],
        frames.input or "",
    )
