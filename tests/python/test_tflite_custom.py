"""The custom operators that Tandem runs itself give the numbers of their home runtimes."""

from array import array

import numpy as np
import pytest
from programs import BIN, attempt, relative_error, tandem
from tflite_models import Maker, run_litert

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


def detector(m, dtype, **settings):
    """Sixty boxes with key points, of four classes and the background."""
    offsets, scores = m.input(1, 60, 6), m.op("LOGISTIC", m.op("MUL", m.input(1, 60, 5), F32(3)))
    anchors = m.random.uniform([0, 0, 0.3, 0.3], [1, 1, 0.6, 0.6], (60, 4)).astype(F32)
    if dtype == np.uint8:
        offsets = m.quantised(m.op("QUANTIZE", offsets, types=[dtype]), 1 / 128, 128)
        scores = m.quantised(m.op("QUANTIZE", scores, types=[dtype]), 1 / 256)
        anchors = m.quantised(m.operand((anchors * 200 + 5).astype(dtype)), 1 / 200, 5)
    settings = {
        "max_detections": 12,
        "max_classes_per_detection": 1,
        "num_classes": 4,
        "nms_score_threshold": 0.5,
        "nms_iou_threshold": 0.3,
        "y_scale": 10.0,
        "x_scale": 8.0,
        "h_scale": 5.0,
        "w_scale": 4,
    } | settings
    name = "TFLite_Detection_PostProcess"
    return m.custom(name, offsets, scores, anchors, settings=settings, shapes=[()] * 4)


@pytest.mark.parametrize("dtype", [F32, np.uint8])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_classes": 5},
        {"max_detections": 50},
        {"max_classes_per_detection": 2},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 2},
    ],
    ids=str,
)
def test_detection(settings, dtype, tmp_path):
    maker, file = Maker(), tmp_path / "model.tflite"
    maker.save(detector(maker, dtype, **settings), file)
    actual, expected = run(maker, file), run_litert(file, maker.arrays)
    assert [array.shape for array in actual] == [array.shape for array in expected]
    assert actual[3] == expected[3] > 5
    # LiteRT's fast form leaves the rows after the last one as they were.
    rows = int(expected[3][0]) * settings.get("max_classes_per_detection", 1)
    for ours, theirs in zip(actual[:3], expected[:3], strict=True):
        np.testing.assert_allclose(ours[0, :rows], theirs[0, :rows], atol=1e-6)
        assert not ours[0, rows:].any()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"num_classes": 9}, "scores of 9 classes"), ({"max_detections": 0}, "max_detections is 0")],
)
def test_a_bad_detector_is_refused(settings, cause, tmp_path):
    maker, file = Maker(), tmp_path / "model.tflite"
    maker.save(detector(maker, F32, **settings), file)
    assert cause in attempt(BIN / "tandem", "plan", file, "--devices", "cpu").stderr
