"""Real TFLite models give LiteRT's numbers."""

import numpy as np
import pytest
from programs import SHARED, logits_of, relative_error, run_tandem
from tflite_models import run_litert, with_float_weights

MODELS = SHARED / "data/tflite"
TOLERANCE = 1e-4

pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason="the folder of real models is absent")


@pytest.mark.parametrize("device", ["cpu", "opencl", "vulkan"])
@pytest.mark.parametrize(
    ("model", "shape", "low", "high"),
    [
        ("mobilenet_v1_0.25_224_float", (1, 224, 224, 3), -1, 1),
        ("resnet8_cifar10_float", (1, 32, 32, 3), 100, 150),
        ("resnet8_cifar10_float", (3, 32, 32, 3), 100, 150),
    ],
)
def test_real_model(model, shape, low, high, device, tmp_path):
    file = MODELS / f"{model}.tflite"
    array = np.random.default_rng(0).uniform(low, high, shape).astype(np.float32)
    actual = run_tandem(file, array, tmp_path, "--devices", device)
    (expected,) = run_litert(file, [array])
    assert relative_error(actual, expected) < TOLERANCE
    assert relative_error(logits_of(actual), logits_of(expected)) < TOLERANCE


def test_a_real_model_with_its_weights_as_floats(tmp_path):
    file = tmp_path / "edited.tflite"
    with_float_weights(MODELS / "kws_ref_model_float32.tflite", file)
    array = np.random.default_rng(0).uniform(0, 1, (1, 49, 10, 1)).astype(np.float32)
    actual = run_tandem(file, array, tmp_path, "--devices", "cpu")
    assert relative_error(actual, run_litert(file, [array])[0]) < TOLERANCE
