"""A model's front stage, against the same steps in NumPy."""

import pickle

import numpy as np
import pytest
from models import one_layer, save_model
from onnx import helper

import tandem
from tandem import Frames

WIDTH, HEIGHT = 20, 12
RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
# The standards' own rounded numbers: the factor of Y, its black, and those of U and V.
STANDARDS = {
    "bt601": (1.1644, 16, [0, -0.3918, 2.0172], [1.5960, -0.8130, 0]),
    "bt709": (1.1644, 16, [0, -0.2132, 2.1124], [1.7927, -0.5329, 0]),
    "jpeg": (1, 0, [0, -0.3441, 1.7720], [1.4020, -0.7141, 0]),
}


def make_frame(frames):
    """Gives the bytes, and the colours that they stand for, which may be beyond 0 to 255."""
    y, u, v = RGB[..., 0], RGB[:, ::2, 1], RGB[:, ::2, 2]
    if frames.format in ("rgb", "bgr"):
        content, colours = RGB if frames.format == "rgb" else RGB[..., ::-1], RGB
    else:
        if frames.format == "nv12":
            u, v = u[::2].repeat(2, 0), v[::2].repeat(2, 0)
        chroma = np.dstack([u, v]).reshape(HEIGHT, WIDTH)
        content = np.vstack([y, chroma[::2]]) if frames.format == "nv12" else np.dstack([y, chroma])
        gain, black, of_u, of_v = STANDARDS[frames.colour_space]
        u, v = (plane.repeat(2, 1)[..., None] - 128.0 for plane in (u, v))
        colours = gain * (y[..., None] - float(black)) + u * of_u + v * of_v
    if frames.stride:
        rows = content.reshape(len(content), -1)
        content = np.pad(rows, [(0, 0), (0, frames.stride - rows.shape[1])], constant_values=99)
    return content, colours


def sampled(colours, mapping, fill=0):
    """The colour at each pixel's centre, by way of the mapping."""
    centres = np.dstack(np.meshgrid(np.arange(mapping.width), np.arange(mapping.height))) + 0.5
    places = mapping.to_frame(centres)
    for axis, line in ((1, places[0, :, 0]), (0, places[:, 0, 1])):
        known = np.arange(colours.shape[axis]) + 0.5
        colours = np.apply_along_axis(lambda c: np.interp(line, known, c), axis, colours)  # noqa: B023
    is_inside = ((places > 0) & (places < (WIDTH, HEIGHT))).all(axis=2, keepdims=True)
    return np.where(is_inside, colours.clip(0, 255), fill)


def seen_by(file, frames, **settings):
    model = tandem.load(file, frames=frames, **{"devices": "cpu"} | settings)
    content, colours = make_frame(frames)
    return model(content), sampled(colours, model.frame_mapping, frames.fill)


@pytest.mark.parametrize("fit", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("stride", [None, 67])
@pytest.mark.parametrize("format", ["rgb", "bgr", "nv12", "yuyv"])
def test_every_format_gives_the_picture(tmp_path, format, stride, fit):
    mean, scale = [10, 20, 30], [1, 0.5, 0.25]
    frames = Frames(format, WIDTH, HEIGHT, stride=stride, fit=fit, fill=114, mean=mean, scale=scale)
    actual, expected = seen_by(one_layer(tmp_path, "Identity", "f", ["n", 3, 7, 8]), frames)
    np.testing.assert_allclose(actual[0].transpose(1, 2, 0), (expected - mean) * scale, atol=0.03)


@pytest.mark.parametrize("device", ["reference", "opencl"])
@pytest.mark.parametrize("space", ["bt709", "jpeg"])
def test_a_larger_picture_in_bgr_with_channels_last(tmp_path, space, device):
    frames = Frames("nv12", WIDTH, HEIGHT, colour_space=space, fit="letterbox", channel_order="bgr")
    file = one_layer(tmp_path, "Neg", "f", [33, 25, 3])
    actual, expected = seen_by(file, frames, devices=device)
    np.testing.assert_allclose(-actual[..., ::-1], expected, atol=0.03)


@pytest.mark.parametrize(("element", "mean"), [("uint8", 0), ("int8", 128), ("float16", 0)])
def test_other_types_take_the_nearest_number(tmp_path, element, mean):
    file = one_layer(tmp_path, "Identity", element, [1, 5, 6, 3])
    actual, expected = seen_by(file, Frames("yuyv", WIDTH, HEIGHT, mean=mean))
    assert actual.dtype == element
    np.testing.assert_allclose(actual[0], expected - mean, atol=0.53)


def test_a_grey_model_gets_the_brightness(tmp_path):
    file = one_layer(tmp_path, "Identity", "f", [1, 1, HEIGHT, WIDTH])
    actual, colours = seen_by(file, Frames("bgr", WIDTH, HEIGHT))
    np.testing.assert_allclose(actual[0, 0], colours @ [0.299, 0.587, 0.114], atol=0.03)
    actual, _ = seen_by(file, Frames("nv12", WIDTH, HEIGHT, colour_space="jpeg"))
    np.testing.assert_array_equal(actual[0, 0], RGB[..., 0])


@pytest.mark.parametrize(
    ("settings", "corners"),
    [
        ({}, [0, 0, 20, 12]),
        ({"fit": "crop"}, [4, 0, 16, 12]),
        ({"fit": "crop", "crop": 0.5}, [7, 3, 13, 9]),
        ({"fit": "letterbox"}, [0, -4, 20, 16]),
    ],
)
def test_the_mapping_finds_the_pictures_corners(tmp_path, settings, corners):
    file = one_layer(tmp_path, "Identity", "f", ["n", 3, "side", "side"])
    frames = Frames("rgb", WIDTH, HEIGHT, **settings)
    mapping = tandem.load(file, frames=frames, dimensions={"side": 10}, devices="cpu").frame_mapping
    assert mapping.to_frame([0, 0, 10, 10]).tolist() == pytest.approx(corners)
    assert mapping.to_frame([[0, 0], [1, 1]], fractions=True).ravel() == pytest.approx(corners)


@pytest.mark.parametrize("selected", ["bright", "x"])
def test_a_model_with_stages_and_another_input(tmp_path, selected):
    """The host reads either a graph's result, or the picture itself."""
    nodes = [
        helper.make_node("Greater", ["x", "limits"], ["bright"]),
        helper.make_node("NonZero", [selected], ["places"]),
    ]
    inputs = {"limits": ("f", ["k", 1, 1, 1]), "x": ("f", [1, 3, "h", "w"])}
    outputs = {"places": ("int64", [4, "n"]), "bright": ("bool", ["k", 3, "h", "w"])}
    file = save_model(tmp_path / "staged.onnx", nodes, inputs, outputs)
    frames = Frames("rgb", WIDTH, HEIGHT, input="x")
    model = tandem.load(file, frames=frames, shapes={"x": (1, 3, HEIGHT, WIDTH)}, devices="cpu")
    for count in (1, 2):
        limits = np.linspace(100, 200, count, dtype="f").reshape(-1, 1, 1, 1)
        picture = RGB.transpose(2, 0, 1)[None]
        expected = np.nonzero(picture if selected == "x" else picture > limits)
        np.testing.assert_array_equal(model(limits, RGB)[0], expected)


def test_a_built_in_network_knows_its_numbers_and_the_layers_can_be_pinned(lenet):
    picture = lenet.read_picture(tandem.example_pictures()[1])
    pixels = lenet.read_picture(tandem.example_pictures()[1], mean=0, scale=1)
    frame = pixels[0, 0, ..., None].repeat(3, 2).astype(np.uint8)
    frames = Frames("bgr", 28, 28)
    model = tandem.load(
        "lenet5", frames=frames, devices="cpu,reference", pins={"frame": "reference"}
    )
    placed = {layer.device for layer in model.plan.layers if layer.name.startswith("frame")}
    assert placed == {"reference:0"}
    np.testing.assert_allclose(model(frame), lenet(picture), atol=1e-5)
    version, fields, *_ = model.__reduce__()[1]
    copy = tandem._model._unpickle(version, pickle.loads(pickle.dumps(fields)), "another", None)
    np.testing.assert_allclose(copy(frame), lenet(picture), atol=1e-5)
    assert lenet.frame_mapping is None
    with pytest.raises(tandem.Error, match="takes frames"):
        model.read_picture(tandem.example_pictures()[1])


@pytest.mark.parametrize(
    ("frames", "shape", "message"),
    [
        (Frames("i420", 4, 4), [1, 3, 4, 4], "format must be one of rgb, bgr, nv12, yuyv"),
        (Frames("rgb", 0, 4), [1, 3, 4, 4], "this one is 0x4"),
        (Frames("nv12", 4, 3), [1, 3, 4, 4], "an even height"),
        (Frames("rgb", 4, 4, stride=11), [1, 3, 4, 4], "stride must be 12 to"),
        (Frames("rgb", 4, 4, crop=0.5), [1, 3, 4, 4], "needs the fit that crops"),
        (Frames("rgb", 4, 4, fill=300), [1, 3, 4, 4], "from 0 to 255"),
        (Frames("rgb", 4, 4, input="z"), [1, 3, 4, 4], "no input 'z'"),
        (Frames("rgb", 4, 4), [1, 3, "h", "w"], "input 'x': it leaves the picture's size open"),
        (Frames("rgb", 4, 4), [2, 3, 4, 4], "not one NCHW or NHWC picture"),
    ],
)
def test_wrong_frames_are_refused(tmp_path, frames, shape, message):
    with pytest.raises(tandem.Error, match=message):
        tandem.load(one_layer(tmp_path, "Relu", "f", shape), frames=frames, devices="cpu")
