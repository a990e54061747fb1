"""The custom operators that Tandem runs itself give the numbers of their home runtimes."""

from array import array

import numpy as np
import pytest
from programs import BIN, attempt, relative_error, tandem
from tflite_models import Maker

from benchmarks.published.mediapipe import bindings, load_mediapipe
from benchmarks.published.sources import UnavailableError

F32 = np.float32
SAME, VALID = 1, 2  # As in the options of MediaPipe's operators.


def struct(*fields):
    return np.array(fields, np.int32).tobytes()


def transposed_conv(padding, shape):
    return lambda m: m.custom(
        "Convolution2DTransposeBias",
        m.input(2, 5, 6, 3),
        m.weights(4, 3, 5, 3),
        m.weights(4),
        settings=struct(padding, 3, 2),
        shapes=[shape],
    )


def pooled(m, padding, strides, window, shape):
    """Rounding makes ties."""
    x = m.op("ROUND", m.op("MUL", m.input(2, 6, 9, 3), F32(3)))
    settings = struct(padding, *strides, *window, 0, 0, 0, 0, 0)
    return m.custom("MaxPoolingWithArgmax2D", x, settings=settings, shapes=[shape] * 2), settings


def unpooled(m):
    pair, settings = pooled(m, VALID, (3, 2), (3, 2), (2, 3, 3, 3))
    return m.custom("MaxUnpooling2D", *pair, settings=settings, shapes=[(2, 6, 9, 3)])


def matrix_of(m, landmarks, **settings):
    settings = {
        "left_rotation_idx": 1,
        "right_rotation_idx": 4,
        "subset_idxs": array("i", [0, 2, 5, 6, 3]),
        "output_height": 5,
        "output_width": 8,
        "scale_x": 1.5,
        "scale_y": 0.7,
        "target_rotation_radians": 0.4,
    } | settings
    return m.custom(
        "Landmarks2TransformMatrix", landmarks, settings=settings, shapes=[(1, 4, 4)], version=2
    )


def moved_landmarks(coordinates):
    shape = (1, 7, coordinates)
    return lambda m: m.custom(
        "TransformLandmarks", m.input(*shape), m.weights(1, 4, 4), shapes=[shape], version=2
    )


def crop(m):
    """The crop is turned, and reaches over each side of the picture."""
    matrix = np.eye(4, dtype=F32)[None]
    matrix[0, :2] = [[1.31, 0.43, 0, -2.1], [-0.37, 1.23, 0, 0.7]]
    return m.custom(
        "TransformTensorBilinear",
        m.input(1, 7, 9, 3),
        matrix,
        settings={"output_height": 8, "output_width": 10},
        shapes=[(1, 8, 10, 3)],
        version=2,
    )


MEDIAPIPE_CASES = {
    "transposed, same": transposed_conv(SAME, (2, 9, 18, 4)),
    "transposed, valid": transposed_conv(VALID, (2, 11, 20, 4)),
    "pooled, same": lambda m: pooled(m, SAME, (2, 1), (4, 3), (2, 6, 5, 3))[0],
    "pooled, valid": lambda m: pooled(m, VALID, (2, 2), (2, 2), (2, 3, 4, 3))[0],
    "unpooled": unpooled,
    "matrix": lambda m: matrix_of(m, m.input(1, 7, 3)),
    "matrix with no direction": lambda m: matrix_of(m, m.input(1, 7, 3), right_rotation_idx=1),
    "landmarks in a plane": moved_landmarks(2),
    "landmarks in space": moved_landmarks(3),
    "crop": crop,
}


def run(maker, file, devices="cpu"):
    inputs = [file.with_name(f"input_{i}.npy") for i in range(len(maker.arrays))]
    for path, content in zip(inputs, maker.arrays, strict=True):
        np.save(path, content)
    tandem("run", file, *inputs, "--output-dir", file.parent, "--devices", devices)
    return [np.load(file.with_name(f"output_{i}.npy")) for i in range(len(maker.graph.outputs))]


@pytest.mark.parametrize("case", MEDIAPIPE_CASES)
def test_mediapipe_operator(case, tmp_path):
    try:
        bindings()
    except UnavailableError as error:
        pytest.skip(str(error))
    maker, file = Maker(), tmp_path / "model.tflite"
    maker.save(MEDIAPIPE_CASES[case](maker), file)
    expected = load_mediapipe(file, 0, maker.arrays)()
    for ours, theirs in zip(run(maker, file), expected, strict=True):
        assert relative_error(ours, theirs) < 1e-5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"subset_idxs": [0, 7]}, "ones that its input lacks"),
        ({"output_width": 0}, "the sides of its crop"),
        ({"scale_x": "wide"}, "option 'scale_x' is missing or has the wrong type"),
    ],
)
def test_bad_options_are_refused(settings, cause, tmp_path):
    maker, file = Maker(), tmp_path / "model.tflite"
    maker.save(matrix_of(maker, maker.input(1, 7, 3), **settings), file)
    assert cause in attempt(BIN / "tandem", "plan", file, "--devices", "cpu").stderr
