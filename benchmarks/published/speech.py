"""Silero VAD's and Kokoro's inputs, and how to compare Kokoro's sound."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.published.home import ONNX_RUNTIME, Run
from benchmarks.published.inputs import Arrays, Inputs


def hum(random: np.random.Generator, chunks: int, length: int) -> NDArray[np.float32]:
    """The harmonics of a voice, over a little noise."""
    phase = np.arange(chunks * length).reshape(chunks, length) * 0.05
    harmonics = sum(np.sin(k * phase) / k for k in range(1, 12))
    return np.asarray(0.1 * harmonics + 0.01 * random.standard_normal(phase.shape), np.float32)


def chunk(rate: int) -> Inputs:
    """36 ms of sound, the state that earlier sound left, and the sample rate."""

    def make(random: np.random.Generator, small: bool) -> Arrays:
        batch = 3 if small else 1
        state = random.uniform(-0.5, 0.5, (2, batch, 128)).astype(np.float32)
        return [hum(random, batch, rate * 36 // 1000), state, np.array(rate)]

    return make


def recording(random: np.random.Generator, small: bool) -> Arrays:
    state = np.zeros((1, 1, 128), np.float32)
    return [hum(random, 9 if small else 312, 576), state, state]


def greeting(random: np.random.Generator, small: bool) -> Arrays:
    """The phonemes of "Hello world.", a made-up voice, and the speed."""
    hello, world = [50, 83, 54, 156, 31], [16, 65, 156, 87, 123, 54, 46]
    tokens = np.array([[0, *hello, *([] if small else world), 4, 0]])
    voice = np.random.default_rng(1).normal(0, 0.2, (1, 256)).astype(np.float32)
    return [tokens, voice, np.array([4 if small else 1], np.float32)]


def load_with_exact_zeros(file: Path, threads: int, arrays: Arrays) -> Run:
    """The first and last bins of a real signal's spectrum have no imaginary part.

    ONNX Runtime's STFT leaves rounding errors there, whose signs make Kokoro's phases jump between
    -pi and pi. That colours its sound by 3 dB, so one more layer clears them.
    """
    import onnx

    model = onnx.load(file)
    place, transform = next(row for row in enumerate(model.graph.node) if row[1].op_type == "STFT")
    kept = np.ones((11, 2), np.float32)
    kept[[0, -1], 1] = 0
    model.graph.initializer.append(onnx.numpy_helper.from_array(kept, "kept"))
    clearing = onnx.helper.make_node("Mul", ["rounded", "kept"], transform.output)
    transform.output[0] = "rounded"
    model.graph.node.insert(place + 1, clearing)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, file.name))
        return ONNX_RUNTIME.load(Path(folder, file.name), threads, arrays)


KOKORO_HOME = ONNX_RUNTIME._replace(load=load_with_exact_zeros)


def timbre(sound: NDArray[np.float32]) -> NDArray[np.float64]:
    """The mean level in each of 30 bands, in decibels."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 600)[::150]
    power = np.abs(np.fft.rfft(frames * np.hanning(600))[:, :300]) ** 2
    bands = power.reshape(-1, 30, 10).sum(axis=2)
    return np.asarray(10 * np.log10(bands + 1e-12).mean(axis=0), np.float64)


def decibels_apart(actual: Arrays, expected: Arrays) -> float:
    """One rounding in Kokoro's 8-bit layers changes the whole waveform, and may change its length.

    So this compares only how it sounds. The tests compare the model's parts number by number.
    """
    ours, theirs = actual[0], expected[0]
    if abs(ours.size - theirs.size) > 0.15 * theirs.size:
        raise ValueError(f"the sound has {ours.size} samples, and should have about {theirs.size}")
    return float(np.sqrt(np.mean((timbre(ours) - timbre(theirs)) ** 2)))
