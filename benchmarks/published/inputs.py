"""Seeded inputs for the models."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
# Gives the inputs in the model's order. The flag asks for small ones, for the model's small form.
Inputs = Callable[[np.random.Generator, bool], Arrays]


def uniform(shape: list[int], small_shape: list[int] | None = None, low: float = -1) -> Inputs:
    def make(random: np.random.Generator, small: bool) -> Arrays:
        size = small_shape if small and small_shape else shape
        return [random.uniform(low, 1, size).astype(np.float32)]

    return make


def page(shape: list[int], small_shape: list[int]) -> Inputs:
    return lambda random, small: [printed_page(random, *(small_shape if small else shape))]


def printed_page(
    random: np.random.Generator, batch: int, height: int, width: int
) -> NDArray[np.float32]:
    """Bands of dark specks on a light page, which a text detector takes for lines of print."""
    specks = random.random((height // 2 + 1, width // 2 + 1)) < 0.4
    ink = specks.repeat(2, 0).repeat(2, 1)[:height, :width]
    ink &= (np.arange(height) % 40 // 16 == 1)[:, None]
    noise = 0.1 * random.standard_normal((batch, 3, height, width))
    return (np.where(ink, -1, 1) + noise).astype(np.float32)


def text(*more: str) -> Inputs:
    """Tokens and their mask, which ends in padding. `more` may have "types" and "decoder"."""

    def make(random: np.random.Generator, small: bool) -> Arrays:
        batch, length = (3, 21) if small else (1, 128)
        tokens = random.integers(5, 1000, (batch, length))
        positions = np.broadcast_to(np.arange(length), tokens.shape)
        mask = positions < length - 4 * np.arange(1, batch + 1)[:, None]
        others = {"types": positions >= length // 2, "decoder": tokens[:, : length // 4]}
        return [array.astype(np.int64) for array in [tokens, mask, *map(others.__getitem__, more)]]

    return make


def file_bytes(random: np.random.Generator, small: bool) -> Arrays:
    """Printable characters, padded with 256 as Magika pads a short file."""
    content = random.integers(32, 127, (2 if small else 1, 2048), np.int32)
    content[:, 900:1100] = 256
    return [content]


def phonemes(random: np.random.Generator, small: bool) -> Arrays:
    """For Piper: phonemes, their count, and scales that turn both kinds of noise off."""
    count = 6 if small else 100
    return [random.integers(1, 100, (1, count)), np.array([count]), np.array([0, 1, 0], np.float32)]
