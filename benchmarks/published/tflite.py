"""The list's TFLite files: those of the shared folder, and all in MediaPipe's Python package."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.published.home import LITERT, Home, Run, load_litert
from benchmarks.published.inputs import Arrays, Inputs
from benchmarks.published.mediapipe import MEDIAPIPE, WHEEL
from benchmarks.published.model import Model
from benchmarks.published.sources import Source, in_wheel, shared

CAT, PORTRAIT = "images/chelsea.png", "images/grace_hopper.ppm"
WHOLE_PERSON = "images/camera.png"
# Two runtimes may round an 8-bit layer one step apart, and later layers spread that.
OF_8_BITS = 3e-2


def photo(
    name: str, side: int, kind: type[np.generic] = np.uint8, mode: str = "RGB", width: int = 0
) -> Inputs:
    """NHWC, over the type's whole range, or from 0 to 1 for floats."""

    def make(_random: np.random.Generator, small: bool) -> Arrays:
        from PIL import Image

        picture = Image.open(shared(name)(small)).convert(mode).resize((width or side, side))
        pixels = np.asarray(picture, np.float32).reshape(1, side, width or side, -1)
        if issubclass(kind, np.integer):
            return [(pixels + np.iinfo(kind).min).astype(kind)]
        return [pixels / np.float32(255)]

    return make


def whistle(random: np.random.Generator, _small: bool) -> Arrays:
    """A second at 16 kHz of a wavering tone in noise."""
    time = np.arange(15600) / 16000
    tone = np.sin(2 * np.pi * 1500 * time + 30 * np.sin(2 * np.pi * 3 * time))
    return [(0.4 * tone + 0.01 * random.standard_normal(time.shape)).astype(np.float32)]


def load_with_mended_biases(file: Path, threads: int, arrays: Arrays) -> Run:
    """An old converter gave each bias the quantised axis of its weights, which LiteRT rejects."""
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    model = ModelT.InitFromPackedBuf(file.read_bytes())
    for tensor in model.subgraphs[0].tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantizedDimension = 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with tempfile.NamedTemporaryFile() as mended:
        Path(mended.name).write_bytes(builder.Output())
        return load_litert(Path(mended.name), threads, arrays)


def share_that_differs(actual: Arrays, expected: Arrays) -> float:
    return float(np.mean(actual[0] != expected[0]))


def distance_of_key_points(actual: Arrays, expected: Arrays) -> float:
    """The mean, as a share of the picture, over those that the home runtime is fairly sure of."""
    ours, theirs = actual[0].reshape(-1, 3), expected[0].reshape(-1, 3)
    return float(np.linalg.norm((ours - theirs)[theirs[:, 2] > 0.4, :2], axis=1).mean())


def error_of_sure_objects(actual: Arrays, expected: Arrays) -> float:
    """The largest difference in a side, a class or a score, from each to its nearest."""
    ours, theirs = (
        np.column_stack([array[0] for array in side[:3]]) for side in (actual, expected)
    )
    return float(np.abs(theirs[theirs[:, 5] > 0.5, None] - ours).max(axis=2).min(axis=1).max())


def in_shared(file: str) -> Source:
    return shared(f"tflite/{file}.tflite")


def in_mediapipe(
    path: str, height: int, width: int = 0, home: Home | None = None, picture: str = PORTRAIT
) -> Model:
    name = Path(path).name
    source = in_wheel(WHEEL, f"mediapipe/modules/{path}.tflite")
    inputs = photo(picture, height, np.float32, width=width)
    title = f"MediaPipe {name.replace('_', ' ')}"
    return Model(name.replace("_", "-"), title, source, inputs, home=home)


DETECTION = [
    Model(
        "coco-ssd",
        "SSD MobileNetV1, uint8",
        in_shared("coco_ssd_mobilenet_v1_quant"),
        photo(PORTRAIT, 300),
        OF_8_BITS,
        error_of_sure_objects,
    ),
    in_mediapipe("face_detection/face_detection_short_range", 128),
    in_mediapipe("face_detection/face_detection_full_range_sparse", 192),
    in_mediapipe("palm_detection/palm_detection_lite", 192),
    in_mediapipe("palm_detection/palm_detection_full", 192),
    in_mediapipe("pose_detection/pose_detection", 224),
]

PICTURES = [
    Model(
        "mobilenet-v1-float",
        "MobileNetV1 0.25",
        in_shared("mobilenet_v1_0.25_224_float"),
        photo(CAT, 224, np.float32),
    ),
    Model(
        "mobilenet-v1-uint8",
        "MobileNetV1 0.25, uint8, 128x128",
        in_shared("mobilenet_v1_0.25_128_quant"),
        photo(CAT, 128),
        OF_8_BITS,
    ),
    Model(
        "mobilenet-v2-int8",
        "MobileNetV2, int8",
        in_shared("tf2_mobilenet_v2_1.0_224_ptq"),
        photo(CAT, 224),
        OF_8_BITS,
    ),
    Model(
        "person-detect",
        "Visual wake words, int8",
        in_shared("person_detect"),
        photo(PORTRAIT, 96, np.int8, "L"),
        OF_8_BITS,
        home=LITERT._replace(load=load_with_mended_biases),
    ),
    Model("resnet8", "ResNet-8", in_shared("resnet8_cifar10_float")),
    Model(
        "deeplab",
        "DeepLabV3 MobileNetV2, uint8",
        in_shared("deeplabv3_mnv2_quant"),
        photo(PORTRAIT, 513),
        1e-2,
        share_that_differs,
    ),
    Model(
        "movenet",
        "MoveNet Lightning, int8",
        in_shared("movenet_lightning_ptq"),
        photo(PORTRAIT, 192),
        OF_8_BITS,
        distance_of_key_points,
    ),
    Model(
        "selfie",
        "Selfie segmenter",
        in_shared("selfie_segmentation"),
        photo(PORTRAIT, 256, np.float32),
    ),
    in_mediapipe("selfie_segmentation/selfie_segmentation", 256),
    in_mediapipe("selfie_segmentation/selfie_segmentation_landscape", 144, 256),
    in_mediapipe("face_landmark/face_landmark", 192),
    in_mediapipe("face_landmark/face_landmark_with_attention", 192, home=MEDIAPIPE),
    in_mediapipe("iris_landmark/iris_landmark", 64),
    in_mediapipe("hand_landmark/hand_landmark_lite", 224),
    in_mediapipe("hand_landmark/hand_landmark_full", 224),
    in_mediapipe("holistic_landmark/hand_recrop", 256),
    in_mediapipe("pose_landmark/pose_landmark_full", 256, picture=WHOLE_PERSON),
]

SOUND = [
    Model(
        "keywords",
        "DS-CNN keyword spotter, int8 weights",
        in_shared("kws_ref_model_float32"),
        tolerance=OF_8_BITS,
    ),
    Model("yamnet", "YAMNet, int8", in_shared("yamnet"), whistle, OF_8_BITS),
]
