"""A small generated TFLite graph for each operator, by the operator's name."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_models import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, options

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
        results.append(m.op("DEQUANTIZE", m.quantised(quantised, 1 / 256, zero)))
    wide = m.quantised(m.op("QUANTIZE", x, types=[np.int16]), 1 / 40000)
    return [*results, m.op("DEQUANTIZE", wide)]


def positions(m, count, *shape):
    """Computed while the model runs, each from 0 up to `count`."""
    spread = m.op("MUL", m.op("ABS", m.input(*shape)), np.array(count, F32))
    return m.op("CAST", spread, types=[I32])


def volume(name, padding, **fields):
    using = options("Conv3D", padding=padding, strideD=2, strideH=1, strideW=3, **fields)

    def case(m, x):
        x = m.op("RESHAPE", x, [2, 6, 8, 4, 3])
        if name == "CONV_3D":
            return m.op(name, x, m.weights(3, 2, 3, 3, 5), m.weights(5), using=using)
        shape = [2, 12, 8, 11, 5] if padding == SAME else [2, 15, 9, 12, 5]
        return m.op(name, shape, m.weights(3, 2, 3, 5, 3), x, m.weights(5), using=using)

    return case


def spectrum(then, lengths):
    def case(m, x):
        rows = m.op("RFFT2D", x, lengths, types=[np.complex64])
        return m.op(then, m.op("RESHAPE", rows, [12, -1], types=[np.complex64]))

    return case


def angles(m, x):
    edges = np.array([0, -0.0, 1, -1, np.inf, -np.inf], F32)
    return [m.op("ATAN2", x, other(m, x)), m.op("ATAN2", edges.repeat(6), np.tile(edges, 6))]


def sparse_weights(blocked, dtype, list_kind):
    """A matrix of 6x12 with compressed rows, of single numbers or of blocks of 2x4."""

    def level(size=0, segments=None, indices=None):
        result = schema.DimensionMetadataT()
        result.format, result.denseSize = int(segments is not None), size
        if segments is not None:
            kind = getattr(schema.SparseIndexVector, list_kind)
            result.arraySegmentsType = result.arrayIndicesType = kind
            result.arraySegments, result.arrayIndices = (
                getattr(schema, f"{list_kind}T")() for _ in range(2)
            )
            result.arraySegments.values, result.arrayIndices.values = segments, indices
        return result

    def case(m, x):
        sparsity = schema.SparsityParametersT()
        if blocked:
            sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2, 3], [0, 1]
            sparsity.dimMetadata = [level(3), level(0, [0, 2, 2, 3], [0, 2, 1]), level(2), level(4)]
        else:
            sparsity.traversalOrder = [0, 1]
            sparsity.dimMetadata = [level(6), level(0, [0, 1, 1, 3, 4, 4, 5], [11, 0, 7, 3, 3])]
        stored = m.operand(m.weights(24 if blocked else 5).astype(dtype))
        m.graph.tensors[stored].shape, m.graph.tensors[stored].sparsity = [6, 12], sparsity
        weights = m.op("DENSIFY", stored, types=[dtype])
        weights = weights if dtype == F32 else m.op("DEQUANTIZE", weights)
        return m.op("FULLY_CONNECTED", x, weights, m.weights(6), using=options("FullyConnected"))

    return case


def four_bit_weights(m, x):
    stored = m.quantised(m.operand(m.random.integers(0, 256, 48, np.uint8)), 0.1)
    m.graph.tensors[stored].shape, m.graph.tensors[stored].type = [8, 12], schema.TensorType.INT4
    return m.op("ADD", x, m.op("DEQUANTIZE", stored))


def suppression(version, *sigma):
    def case(m, x):
        boxes = m.op("RESHAPE", x, [-1, 4])
        limits = [I32(40), F32(0.3), F32(0.8), *sigma]
        types = [I32, I32] if version == 4 else [I32, F32, I32]
        return m.op(f"NON_MAX_SUPPRESSION_V{version}", boxes, m.input(288), *limits, types=types)

    return case


def sixteen_bits(m, x):
    """int16 activations, with int8 weights and an int64 bias that have a scale for each channel."""
    steps = np.array([1, 2, 3, 5, 7], F32) / 1000
    weights = m.quantised(m.operand(m.random.integers(-127, 128, (5, 3, 3, 12), np.int8)), steps)
    bias = m.quantised(m.operand(m.random.integers(-(10**7), 10**7, 5)), steps / 32768)
    x = m.quantised(m.op("QUANTIZE", x, types=[np.int16]), 1 / 32768)
    using = options("Conv2D", strideH=1, strideW=1, fusedActivationFunction=RELU)
    return m.quantised(m.op("CONV_2D", x, weights, bias, using=using, types=[np.int16]), 1 / 4096)


def composite(m, x):
    """Its decomposition is a second subgraph, which has a constant of its own."""
    outer, m.graph = m.graph, schema.SubGraphT()
    m.graph.tensors, m.graph.operators = [], []
    m.graph.inputs = [m.tensor(SHAPE, F32)]
    m.graph.outputs = [m.op("TANH", m.op("ADD", m.graph.inputs[0], m.weights(12)))]
    m.model.subgraphs.append(m.graph)
    m.graph = outer
    for _ in range(2):
        x = m.op("STABLEHLO_COMPOSITE", x)
        m.graph.tensors[x].shape = SHAPE
        call = m.graph.operators[-1]
        call.builtinOptions2 = options("StableHLOComposite", name="f", decompositionSubgraphIndex=1)
        call.builtinOptions2.compositeAttributes = list(b"\0\0\1\0\0\x24\1")  # An empty map.
        call.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    return x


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
    "GATHER batches": lambda m, x: m.op(
        "GATHER", x, positions(m, 8, 2, 3, 2), using=options("Gather", axis=2, batchDims=1)
    ),
    "GATHER_ND": lambda m, x: [
        m.op("GATHER_ND", x, positions(m, SHAPE[:length], 3, 5, length)) for length in (1, 3, 4)
    ],
    "EMBEDDING_LOOKUP": lambda m, x: m.op("EMBEDDING_LOOKUP", positions(m, 2, 5), x),
    "SCATTER_ND": lambda m, x: m.op("SCATTER_ND", positions(m, 3, 2, 6, 2), x, [3, 4, 8, 12]),
    "SPARSE_TO_DENSE": lambda m, x: [
        m.op("SPARSE_TO_DENSE", at, shape, values, F32(2), using=options("SparseToDense"))
        for at, shape, values in [([[0, 1], [2, 3]], [3, 5], m.input(2)), ([1, 4], [6], F32(3))]
    ],
    "SEGMENT_SUM": lambda m, x: m.op("SEGMENT_SUM", m.op("RESHAPE", x, [4, -1]), [0, 0, 1, 2]),
    "DYNAMIC_UPDATE_SLICE": lambda m, x: [
        m.op("DYNAMIC_UPDATE_SLICE", x, m.input(2, 1, 3, 5), starts)
        for starts in (positions(m, 9, 4), [1, 9, -2, 4])
    ],
    "ONE_HOT": lambda m, x: [
        m.op("ONE_HOT", whole(m, x), I32(7), F32(2), F32(-1), using=options("OneHot", axis=axis))
        for axis in (-1, 1)
    ],
    "MATRIX_DIAG": plain("MATRIX_DIAG"),
    "MATRIX_SET_DIAG": lambda m, x: [
        m.op("MATRIX_SET_DIAG", y, m.input(2, 6, 8))
        for y in (x, m.op("TRANSPOSE", x, [0, 1, 3, 2]))
    ],
    "DILATE": plain("DILATE", [1, 2, 1, 3], F32(5)),
    "RANGE": lambda m, x: [
        m.op("ADD", x, m.op("RANGE", F32(0.5), F32(4), F32(0.3))),
        m.op("RANGE", I32(9), I32(-3), I32(-5), types=[I32]),
    ],
    "BROADCAST_ARGS": lambda m, x: m.op(
        "BROADCAST_TO", x, m.op("BROADCAST_ARGS", list(SHAPE), [3, 1, 6, 1, 1], types=[I32])
    ),
    "REVERSE_SEQUENCE": lambda m, x: m.op(
        "REVERSE_SEQUENCE",
        x,
        positions(m, 9, 6),
        using=options("ReverseSequence", seqDim=2, batchDim=1),
    ),
    "CUMSUM": lambda m, x: [
        m.op("CUMSUM", x, I32(-2), using=options("Cumsum", exclusive=first, reverse=second))
        for first in (False, True)
        for second in (False, True)
    ],
    "ZEROS_LIKE": lambda m, x: m.op("COS", m.op("ZEROS_LIKE", x)),
    "RANK": plain("RANK", types=[I32]),
    "ATAN2": angles,
    "BUCKETIZE": lambda m, x: m.op(
        "BUCKETIZE", whole(m, x), using=options("Bucketize", boundaries=[-5, 0, 2.5]), types=[I32]
    ),
    "FAKE_QUANT": plain("FAKE_QUANT", using=options("FakeQuant", min=-0.33, max=0.8, numBits=5)),
    "BITWISE_XOR": lambda m, x: m.op("BITWISE_XOR", whole(m, x), I32(-77), types=[I32]),
    "RIGHT_SHIFT": lambda m, x: m.op("RIGHT_SHIFT", whole(m, x), I32(2), types=[I32]),
    "BITCAST": lambda m, x: m.op("BITCAST", whole(m, x), types=[np.uint32]),
    "RFFT2D": spectrum("REAL", [8, 16]),
    "REAL": spectrum("REAL", [1, 8]),
    "IMAG": spectrum("IMAG", [16, 8]),
    "COMPLEX_ABS": spectrum("COMPLEX_ABS", [4, 32]),
    "CONV_3D same": volume("CONV_3D", SAME, fusedActivationFunction=RELU),
    "CONV_3D valid": volume("CONV_3D", VALID, dilationDFactor=2, dilationHFactor=3),
    "CONV_3D_TRANSPOSE same": volume("CONV_3D_TRANSPOSE", SAME),
    "CONV_3D_TRANSPOSE valid": volume("CONV_3D_TRANSPOSE", VALID, dilationDFactor=2),
    "DENSIFY": sparse_weights(False, F32, "Int32Vector"),
    "DENSIFY float16": sparse_weights(False, np.float16, "Uint16Vector"),
    "DENSIFY blocks": sparse_weights(True, F32, "Uint8Vector"),
    "DEQUANTIZE 4 bits": four_bit_weights,
    "STABLEHLO_COMPOSITE": composite,
    "WHERE": lambda m, x: m.op(
        "GATHER_ND", x, m.op("WHERE", m.op("LESS", x, F32(-0.5), types=[bool]), types=[I64])
    ),
    "UNIQUE": lambda m, x: m.op(
        "UNIQUE",
        m.op("RESHAPE", whole(m, x), [-1], types=[I32]),
        using=options("Unique", idxOutType=schema.TensorType.INT64),
        types=[I32, I64],
    ),
    "NON_MAX_SUPPRESSION_V4": suppression(4),
    "NON_MAX_SUPPRESSION_V5": suppression(5, F32(0)),
    "NON_MAX_SUPPRESSION_V5 soft": suppression(5, F32(0.3)),
    "RANGE to a computed limit": lambda m, x: m.op(
        "RANGE", I32(-3), m.op("RESHAPE", positions(m, 9, 1), [], types=[I32]), I32(2), types=[I32]
    ),
    "CONV_2D 16 bits": sixteen_bits,
}
for op in ["SUM", "PROD", "MAX", "MIN"]:
    CASES[f"UNSORTED_SEGMENT_{op}"] = lambda m, x, op=op: m.op(
        f"UNSORTED_SEGMENT_{op}", x, [[2, 0, -1, 1, 1, 0], [0, 2, 2, -3, 0, 0]], I32(3)
    )
for op, share in [("REDUCE_ANY", -0.9), ("REDUCE_ALL", 0.9)]:
    CASES[op] = lambda m, x, op=op, share=share: m.op(
        op,
        m.op("LESS", x, F32(share), types=[bool]),
        [0, 2],
        using=options("Reducer"),
        types=[bool],
    )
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
