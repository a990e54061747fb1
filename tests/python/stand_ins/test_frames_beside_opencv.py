"""Camera frames against OpenCV, which only this folder's environment has."""

import sys

import numpy as np
import pytest
from onnx import TensorProto, helper
from programs import ROOT, SHARED, succeed

import tandem

cv2 = pytest.importorskip("cv2")


@pytest.mark.parametrize("format", ["nv12", "yuyv", "bgr"])
def test_the_picture_is_that_of_opencv(format):
    from benchmarks.frames import HEIGHT, MEAN, SCALE, SHAPES, SIDE, WIDTH, with_opencv

    port = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, SIDE, SIDE])]
    passing_on = helper.make_model(helper.make_graph([], "picture", port, port))
    frames = tandem.Frames(format, WIDTH, HEIGHT, mean=MEAN, scale=SCALE)
    model = tandem.load(passing_on.SerializeToString(), frames=frames, devices="cpu")
    frame = np.random.default_rng(0).integers(96, 160, SHAPES[format], np.uint8)
    # OpenCV rounds to bytes twice, and blends in fixed point.
    np.testing.assert_allclose(model(frame), with_opencv(frame, format), atol=1.5 * SCALE)


def test_the_example_finds_a_person_who_moves(tmp_path):
    found = [next(SHARED.rglob(name), None) for name in ("coco_ssd*.tflite", "grace_hopper.ppm")]
    detector, portrait = found if all(found) else pytest.skip("no ../shared")
    video = cv2.VideoWriter(tmp_path / "in.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 5, (960, 540))
    lefts = [50, 500]
    for left in lefts:
        frame = np.full((540, 960, 3), 128, np.uint8)
        frame[60:540, left : left + 400] = cv2.resize(cv2.imread(portrait), (400, 480))
        video.write(frame)
    video.release()

    script = ROOT / "examples/video/detect.py"
    printed = succeed(sys.executable, script, detector, tmp_path / "in.mp4", tmp_path / "out.mp4")
    people = [line.split()[:5] for line in printed.splitlines() if line.endswith("person")]
    expected = [[number, left, 80, left + 400, 540] for number, left in enumerate(lefts)]
    np.testing.assert_allclose(np.array(people, int), expected, atol=50)
    _, left, top, _, bottom = map(int, people[0])
    blue, green, red = cv2.VideoCapture(tmp_path / "out.mp4").read()[1][(top + bottom) // 2, left]
    assert green > 200 > max(blue, red)
