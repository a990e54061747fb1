"""Running Tandem's programs, and comparing their results."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TANDEM_BIN_DIRECTORY", ROOT / "build" / "bin"))
SHARED = Path(os.environ.get("TANDEM_SHARED_DIRECTORY", ROOT.parent / "shared"))


def attempt(*command):
    environment = os.environ | {"TANDEM_CACHE_DIR": str(ROOT / "build" / "test-cache")}
    return subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, env=environment
    )


def succeed(*command):
    result = attempt(*command)
    assert result.returncode == 0, result.stderr
    return result.stdout


def tandem(*arguments):
    return succeed(BIN / "tandem", *arguments)


def fetch_weights(*arguments):
    return attempt(sys.executable, ROOT / "tools" / "fetch_weights.py", *arguments)


def run_tandem(model, array, folder, *options):
    np.save(folder / "input.npy", array)
    tandem("run", model, folder / "input.npy", "--output-dir", folder, *options)
    return np.load(folder / "output_0.npy")


def run_onnx_runtime(model, array):
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: array})[0]


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def centred(logits):
    return logits - logits.mean(axis=1, keepdims=True)


def logits_of(probabilities):
    """A softmax loses only the logits' mean, which would hide errors anyway."""
    return centred(np.log(probabilities.astype(np.float64)))
