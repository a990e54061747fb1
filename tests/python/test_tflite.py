"""TFLite files give LiteRT's numbers: real models, and generated ones for each operator."""

import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from programs import BIN, ROOT, SHARED, attempt, logits_of, relative_error, run_tandem, tandem
from tflite_models import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Maker,
    options,
    run_litert,
    up_to_custom_operator,
    with_float_weights,
)

MODELS = SHARED / "data/tflite"
TOLERANCE = 1e-4
SHAPE = (2, 6, 8, 12)
F32, I32, I64 = np.float32, np.int32, np.int64


def plain(name, *operands, **settings):
    return lambda m, x: m.op(name, x, *operands, **settings)


def positive(m, x):
    return m.op("EXP", x)


def other(m, x):
    return m.op("SIN", m.op("MUL", x, F32(7)))


def whole(m, x):
    return m.op("CAST", m.op("MUL", x, F32(20)), types=[I32])


def comparison(name):
    rounded = plain("ROUND")
    return lambda m, x: m.op(name, rounded(m, x), rounded(m, other(m, x)), types=[bool])


def pool(name, padding):
    window = {"filterHeight": 3, "filterWidth": 2, "strideH": 2, "strideW": 3}
    return plain(name, using=options("Pool2D", padding=padding, **window))


def dense(m, x, features, **fields):
    using = options("FullyConnected", **fields)
    return m.op("FULLY_CONNECTED", x, m.weights(5, features), m.weights(5), using=using)


def transposed_conv(padding, height, width):
    using = options("TransposeConv", padding=padding, strideH=2, strideW=3)
    using.fusedActivationFunction = RELU
    return lambda m, x: m.op(
        "TRANSPOSE_CONV",
        [2, height, width, 5],
        m.weights(5, 3, 4, 12),
        x,
        m.weights(5),
        using=using,
    )


def strided(begin, end, steps, **masks):
    return plain("STRIDED_SLICE", begin, end, steps, using=options("StridedSlice", **masks))


def dilated_by_batches(m, x):
    batches = m.op("SPACE_TO_BATCH_ND", x, [2, 3], [[2, 2], [3, 4]])
    y = m.conv(batches, (4, 3, 3, 12), padding=VALID)
    return m.op("BATCH_TO_SPACE_ND", y, [2, 3], [[0, 0], [0, 1]])


def sequence_by_batches(m, x):
    batches = m.op("SPACE_TO_BATCH_ND", m.op("RESHAPE", x, [2, 48, 12]), [5], [[1, 1]])
    return [batches, m.op("BATCH_TO_SPACE_ND", batches, [5], [[2, 3]])]


def channel_shuffle(m, x):
    groups = m.op("TRANSPOSE", m.op("RESHAPE", x, [2, 6, 8, 3, 4]), [0, 1, 2, 4, 3])
    return m.conv(m.op("RESHAPE", groups, list(SHAPE)), (3, 1, 1, 12))


def squeeze_and_excite(m, x):
    gate = dense(m, m.op("MEAN", x, [1, 2], using=options("Reducer")), 12)
    gate = m.conv(m.op("RESHAPE", gate, [-1, 1, 1, 5]), (12, 1, 1, 5))
    return m.op("MUL", m.op("LOGISTIC", gate), x)


def flatten_by_shape(m, x):
    shape = m.op("SHAPE", x, using=options("Shape", outType=2), types=[I32])
    first = options("StridedSlice", shrinkAxisMask=1)
    batch = m.op("STRIDED_SLICE", shape, [0], [1], [1], using=first, types=[I32])
    rest = m.op("GATHER", shape, [1, 2, 3], types=[I32])
    count = m.op("REDUCE_PROD", rest, [0], using=options("Reducer"), types=[I32])
    rows = m.op("MUL", batch, I32(1), types=[I32])
    packed = m.op("PACK", rows, count, using=options("Pack", valuesCount=2), types=[I32])
    return m.op("RESHAPE", x, packed)


def matrix_product(first, second):
    def case(m, x):
        inner = 8 if first else 12
        weights = m.weights(6, 5, inner) if second else m.weights(6, inner, 5)
        return m.op(
            "BATCH_MATMUL", x, weights, using=options("BatchMatMul", adjX=first, adjY=second)
        )

    return case


def round_trip(m, x):
    """The grid is narrower than the input, so both ends saturate."""
    results = []
    for dtype, zero in [(np.int8, -3), (np.uint8, 100)]:
        quantised = m.op("QUANTIZE", x, types=[dtype])
        grid = m.graph.tensors[quantised].quantization = schema.QuantizationParametersT()
        grid.scale, grid.zeroPoint = [1 / 256], [zero]
        results.append(m.op("DEQUANTIZE", quantised))
    return results


CASES = {
    "CONV_2D same": lambda m, x: m.conv(x, (5, 3, 4, 12), strideH=2, strideW=3),
    "CONV_2D valid": lambda m, x: m.conv(
        x, (5, 2, 3, 12), padding=VALID, fusedActivationFunction=RELU6
    ),
    "CONV_2D dilated": lambda m, x: m.conv(x, (5, 2, 3, 12), dilationHFactor=3, dilationWFactor=2),
    "CONV_2D grouped": lambda m, x: m.conv(x, (6, 3, 3, 4), fusedActivationFunction=RELU_N1_TO_1),
    "DEPTHWISE_CONV_2D": lambda m, x: m.conv(
        x, (1, 3, 2, 24), "DepthwiseConv2D", depthMultiplier=2, strideH=2, dilationWFactor=2
    ),
    "TRANSPOSE_CONV same": transposed_conv(SAME, 12, 24),
    "TRANSPOSE_CONV odd": transposed_conv(SAME, 11, 22),
    "TRANSPOSE_CONV valid": transposed_conv(VALID, 14, 26),
    "DEQUANTIZE": lambda m, x: m.op("ADD", x, m.op("DEQUANTIZE", m.weights(8, 12).astype("f2"))),
    "QUANTIZE": round_trip,
    "FULLY_CONNECTED image": lambda m, x: dense(m, x, 576, fusedActivationFunction=RELU),
    "FULLY_CONNECTED flattened": lambda m, x: dense(m, m.op("RESHAPE", x, [2, -1]), 576),
    "FULLY_CONNECTED pixels": lambda m, x: [dense(m, x, 12, keepNumDims=k) for k in (True, False)],
    "FULLY_CONNECTED rows": lambda m, x: [dense(m, x, features) for features in (96, 9, 1152)],
    "LOCAL_RESPONSE_NORMALIZATION": plain(
        "LOCAL_RESPONSE_NORMALIZATION",
        using=options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.6),
    ),
    "L2_NORMALIZATION": plain("L2_NORMALIZATION", using=options("L2Norm")),
    "SOFTMAX": plain("SOFTMAX", using=options("Softmax", beta=1.7)),
    "LEAKY_RELU": plain("LEAKY_RELU", using=options("LeakyRelu", alpha=0.3)),
    "GELU tanh": plain("GELU", using=options("Gelu", approximate=True)),
    "PRELU": lambda m, x: m.op("PRELU", x, m.weights(1, 1, 12)),
    "POW": lambda m, x: m.op("POW", positive(m, x), m.weights(12)),
    "ADD_N": lambda m, x: m.op("ADD_N", x, other(m, x), m.input(*SHAPE)),
    "CAST": whole,
    "FLOOR_DIV integers": lambda m, x: m.op("FLOOR_DIV", whole(m, x), I32(-3), types=[I32]),
    "LOGICAL_NOT": lambda m, x: m.op("LOGICAL_NOT", comparison("LESS")(m, x), types=[bool]),
    "SELECT": lambda m, x: m.op("SELECT", np.array([True, False]), x, other(m, x)),
    "SELECT_V2": lambda m, x: m.op("SELECT_V2", comparison("LESS")(m, x), x, m.weights(12)),
    "ARG_MAX": plain("ARG_MAX", [3], using=options("ArgMax", outputType=4), types=[I64]),
    "ARG_MIN": plain("ARG_MIN", [-3], using=options("ArgMin", outputType=2), types=[I32]),
    "TOPK_V2": plain("TOPK_V2", I32(3), types=[F32, I32]),
    "RESHAPE": lambda m, x: [
        m.op("SOFTMAX", m.op("RESHAPE", x, shape), using=options("Softmax", beta=1))
        for shape in ([2, 48, 12], [2, -1, 4], [12, 8, 1, 3, 4], [4, 3, 96], [2, 8, 6, 12])
    ],
    "RESHAPE old": plain("RESHAPE", using=options("Reshape", newShape=[-1, 24])),
    "RESHAPE channel shuffle": channel_shuffle,
    "SHAPE": flatten_by_shape,
    "MEAN squeeze and excite": squeeze_and_excite,
    "EXPAND_DIMS": plain("EXPAND_DIMS", I32(-2)),
    "SQUEEZE": lambda m, x: [
        m.op("SQUEEZE", m.op("RESHAPE", x, [2, 1, 48, 1, 12]), using=options("Squeeze", **dims))
        for dims in ({}, {"squeezeDims": [-2]})
    ],
    "TRANSPOSE": lambda m, x: m.conv(m.op("TRANSPOSE", x, [2, 3, 0, 1]), (3, 2, 2, 6)),
    "CONCATENATION": lambda m, x: [
        m.op("CONCATENATION", x, m.weights(*SHAPE), x, using=options("Concatenation", axis=axis))
        for axis in (0, 1, -2, 3)
    ],
    "PACK": lambda m, x: m.op("PACK", x, other(m, x), using=options("Pack", valuesCount=2, axis=3)),
    "UNPACK": plain("UNPACK", using=options("Unpack", num=6, axis=1), types=[F32] * 6),
    "SPLIT": lambda m, x: m.op(
        "SPLIT", I32(-1), x, using=options("Split", numSplits=3), types=[F32] * 3
    ),
    "SPLIT_V": plain(
        "SPLIT_V", [1, -1, 3], I32(2), using=options("SplitV", numSplits=3), types=[F32] * 3
    ),
    "SLICE": plain("SLICE", [1, 2, 0, 3], [1, -1, 5, 4]),
    "STRIDED_SLICE": strided([0, -5, 7, 1], [9, -1, -99, 11], [1, 2, -3, 4]),
    "STRIDED_SLICE masks": strided(
        [1, 3, -2, 5], [0, 0, 0, 2], [1, -1, 1, -2], beginMask=9, endMask=3, shrinkAxisMask=4
    ),
    "STRIDED_SLICE ellipsis": strided(
        [0, 0, 0, 2], [1, 0, 0, 7], [1, 1, 1, 2], ellipsisMask=2, newAxisMask=4
    ),
    "STRIDED_SLICE offset": strided([0, 1, 2, 3], [2, 3, 4, 5], [1, 1, 1, 1], offset=True),
    "REVERSE_V2": plain("REVERSE_V2", [3]),
    "PAD": lambda m, x: m.conv(
        m.op("PAD", x, [[0, 0], [0, 1], [2, 1], [0, 0]]), (3, 3, 3, 12), padding=VALID
    ),
    "PADV2": plain("PADV2", [[1, 0], [0, 1], [2, 1], [3, 4]], F32(1.5)),
    "GATHER": plain("GATHER", [[5, 0, 1], [2, 2, 7]], using=options("Gather", axis=2)),
    "TILE": plain("TILE", [1, 2, 1, 3]),
    "BROADCAST_TO": plain("BROADCAST_TO", [3, *SHAPE]),
    "FILL": lambda m, x: m.op("ADD", x, m.op("FILL", [8, 12], F32(2))),
    "DEPTH_TO_SPACE": lambda m, x: m.conv(
        m.op("DEPTH_TO_SPACE", x, using=options("DepthToSpace", blockSize=2)), (2, 3, 3, 3)
    ),
    "SPACE_TO_DEPTH": plain("SPACE_TO_DEPTH", using=options("SpaceToDepth", blockSize=2)),
    "SPACE_TO_BATCH_ND": dilated_by_batches,
    "BATCH_TO_SPACE_ND": sequence_by_batches,
}
UNARY = (
    "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG_SOFTMAX LOGISTIC NEG RELU RELU6 RELU_0_TO_1"
    " RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH"
)
for op in UNARY.split():
    CASES[op] = lambda m, x, op=op: m.op(op, m.op("MUL", x, F32(8)))
for op in ["LOG", "RSQRT", "SQRT"]:
    CASES[op] = lambda m, x, op=op: m.op(op, positive(m, x))
for op in ["ADD", "SUB", "MUL", "DIV"]:
    CASES[op] = lambda m, x, op=op: m.op(
        op, m.input(8, 1), x, using=options(op.title(), fusedActivationFunction=RELU6)
    )
for op in ["MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"]:
    CASES[op] = lambda m, x, op=op: m.op(op, x, m.weights(6, 1, 12))
for op in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
    CASES[op] = comparison(op)
for op in ["LOGICAL_AND", "LOGICAL_OR"]:
    CASES[op] = lambda m, x, op=op: m.op(
        op, comparison("LESS")(m, x), m.weights(12) > 0, types=[bool]
    )
for op in ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]:
    CASES[f"{op} same"], CASES[f"{op} valid"] = pool(op, SAME), pool(op, VALID)
for op in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]:
    CASES[op] = lambda m, x, op=op: [
        m.op(op, x, axes, using=options("Reducer", keepDims=keep))
        for axes, keep in [([1, 2], False), ([2, 1], True), ([-1], False), ([0, 2], True)]
    ]
for op, kind in [("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor")]:
    for mode in [{}, {"alignCorners": True}, {"halfPixelCenters": True}]:
        # At the last two sizes, float32 and exact arithmetic pick other nearest pixels.
        CASES[" ".join([f"RESIZE_{op}", *mode])] = lambda m, x, op=op, kind=kind, mode=mode: [
            m.op(f"RESIZE_{op}", x, size, using=options(f"Resize{kind}", **mode))
            for size in ([12, 16], [11, 5], [1, 3], [74, 82], [37, 47])
        ]
for mode in (0, 1):
    CASES[f"MIRROR_PAD {mode}"] = plain(
        "MIRROR_PAD", [[0, 0], [2, 1], [0, 3], [1, 0]], using=options("MirrorPad", mode=mode)
    )
for flags in [(False, False), (True, False), (False, True)]:
    CASES[f"BATCH_MATMUL {flags}"] = matrix_product(*flags)


def compare(maker, outputs, folder):
    file = folder / "model.tflite"
    maker.save(outputs, file)
    inputs = [folder / f"input_{i}.npy" for i in range(len(maker.arrays))]
    for path, array in zip(inputs, maker.arrays, strict=True):
        np.save(path, array)
    tandem("run", file, *inputs, "--output-dir", folder, "--devices", "cpu,reference")
    for i, expected in enumerate(run_litert(file, maker.arrays)):
        actual = np.load(folder / f"output_{i}.npy")
        assert actual.dtype == expected.dtype
        assert relative_error(actual.astype(float), expected.astype(float)) < TOLERANCE


@pytest.mark.parametrize("after_pooling", [False, True], ids=["on the input", "channels first"])
@pytest.mark.parametrize("case", CASES)
def test_operator(case, after_pooling, tmp_path):
    maker = Maker()
    x = maker.input(*SHAPE)
    if after_pooling:  # Which changes only the layout in which the importer holds the tensor.
        pixel = options("Pool2D", filterHeight=1, filterWidth=1, strideH=1, strideW=1)
        x = maker.op("MAX_POOL_2D", x, using=pixel)
    compare(maker, CASES[case](maker, x), tmp_path)


def test_the_manual_lists_the_operators_that_have_cases():
    section = (ROOT / "docs/tflite.md").read_text().split("## Operators")[1].split("\n## ")[0]
    rows = [line.split("|")[2] for line in section.splitlines() if line.startswith("|")]
    listed = set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", " ".join(rows)))
    assert listed == {case.split()[0] for case in CASES}


def test_open_batch_height_and_width(tmp_path):
    maker = Maker()
    x = maker.conv(maker.input(3, 9, 6, 2, open_axes=(0, 1, 2)), (4, 3, 3, 2), strideH=2, strideW=2)
    compare(maker, flatten_by_shape(maker, x), tmp_path)


needs_models = pytest.mark.skipif(not MODELS.is_dir(), reason="the folder of real models is absent")


@needs_models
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
    array = np.random.default_rng(0).uniform(low, high, shape).astype(F32)
    actual = run_tandem(file, array, tmp_path, "--devices", device)
    (expected,) = run_litert(file, [array])
    assert relative_error(actual, expected) < TOLERANCE
    assert relative_error(logits_of(actual), logits_of(expected)) < TOLERANCE


@needs_models
@pytest.mark.parametrize(
    ("model", "edit", "shape"),
    [
        ("selfie_segmentation", up_to_custom_operator, (1, 256, 256, 3)),
        ("kws_ref_model_float32", with_float_weights, (1, 49, 10, 1)),
    ],
)
def test_supported_part_of_a_real_model(model, edit, shape, tmp_path):
    file = tmp_path / "edited.tflite"
    edit(MODELS / f"{model}.tflite", file)
    array = np.random.default_rng(0).uniform(0, 1, shape).astype(F32)
    actual = run_tandem(file, array, tmp_path, "--devices", "cpu,reference")
    assert relative_error(actual, run_litert(file, [array])[0]) < TOLERANCE


def test_a_layer_s_own_quantisation_scheme_is_refused(tmp_path):
    m = Maker()
    settings = options("FullyConnected", quantSpec=[1, 2, 3])
    m.save(
        m.op("FULLY_CONNECTED", m.input(1, 4), m.weights(2, 4), using=settings),
        tmp_path / "m.tflite",
    )
    assert "scheme of its own" in attempt(BIN / "tandem", "plan", tmp_path / "m.tflite").stderr
