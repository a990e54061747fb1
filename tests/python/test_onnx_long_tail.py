"""Operators that become formulas of core operators, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from programs import BIN, attempt, tandem

RANDOM = np.random.default_rng(0)


class Fixed:
    """An operand that is a weight. The others are inputs."""

    def __init__(self, content):
        self.content = np.asarray(content)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def weights(*shape):
    return Fixed(normal(*shape) / 2)


def below(limit, *shape, low=0, dtype=np.int64):
    return RANDOM.integers(low, limit, size=shape).astype(dtype)


def attention():
    q, kv, past = normal(2, 4, 3, 8), normal(2, 2, 3, 8), normal(2, 2, 5, 8)
    yield "Attention", [q, kv, normal(2, 2, 3, 5)], {"is_causal": 1}
    yield "Attention", [q, q, q, normal(2, 1, 3, 3)], {"softcap": 2.0, "scale": 0.2}
    yield "Attention", [q, kv, kv, np.tril(np.ones((3, 3), bool))], {}
    yield "Attention", [q, kv, kv, None, past, -past], {"is_causal": 1, "outputs": 3}
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    yield "Attention", [normal(2, 3, 16), normal(2, 6, 8), normal(2, 6, 8)], heads
    yield "RMSNormalization", [q, weights(3, 8)], {"axis": 2}
    for interleaved in (0, 1):
        attributes = {"interleaved": interleaved, "rotary_embedding_dim": 4}
        yield "RotaryEmbedding", [q, weights(9, 2), weights(9, 2), below(9, 2, 3)], attributes


def indexing():
    data = normal(3, 4, 5)
    yield "GatherND", [data, below(3, 2, 6, 2, low=-3)], {}
    yield "GatherND", [data, below(4, 3, 6, 2, low=-4)], {"batch_dims": 1}
    yield "GatherND", [data > 0, below(3, 7, 1)], {}
    rows = np.array([[0, 1], [-1, -2], [1, 3]])
    for indices in (rows, Fixed(rows)):
        yield "ScatterND", [data, indices, normal(3, 5)], {}
    for reduction in ("add", "mul", "max", "min"):
        yield "ScatterND", [data, below(2, 9, 2), normal(9, 5)], {"reduction": reduction}
        attributes = {"reduction": reduction, "axis": 1}
        yield "ScatterElements", [data, below(4, 2, 6, 3, low=-4), normal(2, 6, 3)], attributes
    for exclusive, reverse in itertools.product((0, 1), repeat=2):
        yield "CumSum", [below(9, 3, 7), Fixed(-1)], {"exclusive": exclusive, "reverse": reverse}
    yield "OneHot", [below(7, 3, 4, low=-7), Fixed(5), Fixed(np.float32([-1, 2]))], {"axis": 1}


def vocoding():
    bytes_, zero = below(256, 2, 6, 9, dtype=np.uint8), np.array(77, np.uint8)
    filters = Fixed(below(256, 4, 3, 3, dtype=np.uint8))
    for window in ({"pads": [4, 1], "dilations": [2]}, {"auto_pad": "SAME_UPPER", "strides": [2]}):
        yield "ConvInteger", [bytes_, filters, zero, Fixed(np.uint8(90))], window | {"group": 2}
    picture, filters = bytes_.reshape(1, 2, 6, 9), Fixed(filters.content.reshape(2, 2, 3, 3))
    yield "ConvInteger", [picture, filters, zero], {"pads": [1, 0, 2, 3]}
    for op, reach in itertools.product(("Sin", "Cos"), (4, 8192, 3e4, 1e9)):
        yield op, [RANDOM.uniform(-reach, reach, (3, 333)).astype(np.float32)], {}
    for exponent in (2, [[2], [3]]):
        yield "Pow", [normal(2, 19), np.array(exponent, np.float32)], {}


def einsums():
    for equation, shapes in {
        "bhid,bhjd->bhij": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "bqc,bchw->bqhw": [(2, 3, 4), (2, 4, 5, 6)],
        "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
        "i,j->ji": [(3,), (4,)],
        "ab,bc,cd,a->d": [(2, 3), (3, 4), (4, 5), (2,)],
        "iji,k->j": [(3, 2, 3), (4,)],
        "ba": [(2, 3)],
    }.items():
        yield "Einsum", [normal(*shape) for shape in shapes], {"equation": equation}
    yield "Einsum", [below(9, 2, 3), below(9, 3, 4)], {"equation": "ij,jk"}


def sampling():
    image = normal(2, 4, 5, 7)
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    for mode, padding, aligns in itertools.product(modes, paddings, (0, 1)):
        attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
        yield "GridSample", [image, normal(2, 6, 3, 2) * 1.5], attributes
    yield "GridSample", [normal(2, 2, 3, 4, 5), normal(2, 3, 2, 4, 3)], {}
    boxes = np.float32([[0, 0, 9, 7], [-4, 2, 20, 5], [3, 3, 3.5, 4], [-90, -70, 61, 83]])
    ways = ("half_pixel", "output_half_pixel")
    for mode, way, ratio in itertools.product(("avg", "max"), ways, (0, 1, 2)):
        attributes = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "mode": mode}
        attributes |= {"spatial_scale": 0.5, "coordinate_transformation_mode": way}
        yield "RoiAlign", [image, boxes, below(2, 4)], attributes
    operands = [image, weights(6, 2, 2, 3), normal(2, 24, 3, 5), weights(6), normal(2, 12, 3, 5)]
    window = {"strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [2, 1]}
    yield "DeformConv", operands, window | {"group": 2, "offset_group": 2}
    yield "DFT", [normal(2, 6, 3, 2), Fixed(8), Fixed(1)], {"inverse": 1}
    yield "STFT", [normal(2, 40, 1), Fixed(5), weights(12)], {}


def pooling():
    ties = np.round(normal(2, 3, 6, 7))
    for window in (
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [3, 2], "pads": [2, 1, 1, 1], "storage_order": 1},
        {"kernel_shape": [3, 3], "strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 2, 0]},
        {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
    ):
        yield "MaxPool", [ties], window | {"outputs": 2}
    yield "MaxPool", [normal(2, 3, 9)], {"kernel_shape": [3], "strides": [2], "outputs": 2}
    yield "MaxPool", [normal(1, 2, 4, 3, 5)], {"kernel_shape": [2, 2, 3], "outputs": 2}
    places = RANDOM.permutation(64)[:16].reshape(2, 2, 2, 2)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield "MaxUnpool", [normal(2, 2, 2, 2), places], window
    yield "MaxUnpool", [normal(2, 2, 2, 2), places, Fixed([2, 2, 5, 4])], window


def matrices():
    yield "Det", [normal(3, 2, 5, 5)], {}
    yield "Det", [np.float32([[[0, 1], [1, 0]], [[0, 2], [0, 3]], [[1, 2], [2, 4]]])], {}
    yield "MatMul", [below(9, 2, 1, 3, 4), below(9, 5, 4, 2)], {}
    yield "MatMul", [normal(3, 4).astype(np.float64), normal(4).astype(np.float64)], {}
    yield "Softmax", [normal(3, 4).astype(np.float64)], {"axis": 0}
    edges = [Fixed(np.float32(hertz)) for hertz in (20, 7600)]
    yield "MelWeightMatrix", [Fixed(40), Fixed(400), Fixed(16000), *edges], {}
    grams = {"ngram_counts": [0, 2, 6], "pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 2]}
    grams |= {"ngram_indexes": [3, 0, 4, 1, 2], "weights": [0.5, 2.0, 3.0, 4.0, 5.0]}
    for mode, shortest in [("TF", 1), ("IDF", 2), ("TFIDF", 1)]:
        lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": 2}
        yield "TfIdfVectorizer", [below(3, 4, 6)], grams | lengths | {"mode": mode}


def trees():
    nodes = 14  # Two of each mode. Each leads to later nodes, or to leaves.
    x = below(4, 50, 3).astype(np.float32)
    x[RANDOM.random(x.shape) < 0.2] = np.nan
    forest = {
        "n_targets": 3,
        "tree_roots": [0, 1, 4],
        "nodes_featureids": below(3, nodes).tolist(),
        "nodes_modes": numpy_helper.from_array(np.arange(nodes, dtype=np.uint8) % 7),
        "nodes_splits": numpy_helper.from_array(below(3, nodes, low=1).astype(np.float32)),
        "nodes_missing_value_tracks_true": [0] * 7 + [1] * 7,
        "membership_values": numpy_helper.from_array(np.float32([0, 3, np.nan, 1, 2, np.nan])),
        "leaf_targetids": below(3, 2 * nodes).tolist(),
        "leaf_weights": numpy_helper.from_array(normal(2 * nodes)),
    }
    unused = [2, 3, *range(5, nodes)]
    for side in ("true", "false"):
        forest |= {f"nodes_{side}nodeids": [], f"nodes_{side}leafs": []}
    for node, side in itertools.product(range(nodes), ("true", "false")):
        is_leaf = not unused
        forest[f"nodes_{side}leafs"].append(int(is_leaf))
        leaf = 2 * node + (side == "true")
        forest[f"nodes_{side}nodeids"].append(leaf if is_leaf else unused.pop(0))
    for aggregate in range(4):
        yield "TreeEnsemble", [x], forest | {"aggregate_function": aggregate}
    yield "ArrayFeatureExtractor", [normal(5), below(5, 3)], {}
    yield "Binarizer", [normal(2, 5)], {"threshold": 0.3}


def fused_layers():
    x, vector = normal(2, 3, 8), weights(8)
    yield "Gelu", [x], {}
    yield "BiasGelu", [x, vector], {}
    yield "FastGelu", [x, vector], {}
    yield "QuickGelu", [x], {"alpha": 1.5}
    yield "SkipLayerNormalization", [x, normal(2, 3, 8), vector, weights(8), weights(8)], {}
    yield "SkipSimplifiedLayerNormalization", [x, normal(2, 3, 8), vector], {"epsilon": 0.1}
    tokens, mask = below(2, 2, 3, dtype=np.int32), np.int32([[1, 1, 0], [1, 1, 1]])
    tables = [weights(9, 8), weights(5, 8), weights(2, 8)]
    embedded = [tokens * 7, tokens, *tables, vector, weights(8), mask]
    yield "EmbedLayerNormalization", embedded, {"outputs": 2}
    yield "FusedMatMul", [x, normal(2, 5, 8)], {"transB": 1, "alpha": 0.5}
    attributes = {"transA": 1, "transBatchA": 1, "transBatchB": 1}
    yield "FusedMatMul", [normal(4, 2, 3), normal(4, 2, 5)], attributes
    attributes = {"activation": "Clip", "activation_params": [0.0, 1.0], "pads": [1, 1, 1, 1]}
    image = normal(1, 2, 4, 4)
    yield "FusedConv", [image, weights(2, 2, 3, 3), weights(2), -image], attributes
    attributes = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}
    yield "FusedGemm", [normal(3, 8), weights(5, 8), weights(5)], attributes
    # Small weights, since ONNX Runtime's 16-bit partial sums saturate on some processors.
    matrix, scales = Fixed(below(40, 8, 5, low=-40, dtype=np.int8)), Fixed(normal(5) ** 2)
    yield "DynamicQuantizeMatMul", [x, matrix, scales, None, weights(5)], {}
    quantised = below(256, 2, 3, 8, dtype=np.uint8)
    yield "MatMulIntegerToFloat", [quantised, matrix, np.float32([0.1]), scales, np.uint8([9])], {}


def fused_attention():
    x, heads = normal(2, 3, 8), {"num_heads": 2}
    projected = [x, weights(8, 24), weights(24)]
    kept = np.int32([[1, 1, 0], [0, 1, 1]])
    for mask in (None, np.int32([2, 3]), np.int32([3, 2, 1, 0]), kept):
        yield "Attention", [*projected, mask], heads
    yield "Attention", [x, weights(8, 20), weights(20)], heads | {"qkv_hidden_sizes": [8, 8, 4]}
    attributes = heads | {"unidirectional": 1, "outputs": 2}
    yield "Attention", [*projected, None, normal(2, 2, 2, 4, 4)], attributes
    yield "Attention", [*projected, kept, None, normal(1, 2, 3, 3)], heads | {"scale": 0.3}
    memory, past = normal(2, 5, 8), normal(2, 2, 4, 4)
    yield "MultiHeadAttention", [x, memory, -memory, weights(24), np.int32([4, 5])], heads
    yield "MultiHeadAttention", [x, past, -past], heads
    attributes = heads | {"unidirectional": 1, "outputs": 3}
    yield "MultiHeadAttention", [x, x, -x, weights(24), None, None, past, -past], attributes


def make_model(layers, domain="", opset=23):
    """Gives the model, its inputs by name, and the layer of each output."""
    nodes, constants, feed, owners = [], [], {}, []
    for index, (op, operands, attributes) in enumerate(layers):
        names = ["" if x is None else f"x{index}_{i}" for i, x in enumerate(operands)]
        for name, x in zip(names, operands, strict=True):
            if isinstance(x, Fixed):
                constants.append(numpy_helper.from_array(x.content, name))
            elif name:
                feed[name] = x
        settings = dict(attributes)
        outputs = [f"y{index}_{i}" for i in range(settings.pop("outputs", 1))]
        nodes.append(helper.make_node(op, names, outputs, domain=domain, **settings))
        owners += [(index, op, attributes)] * len(outputs)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(y) for node in nodes for y in node.output]
    graph = helper.make_graph(nodes, "layers", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    opsets.append(helper.make_opsetid("ai.onnx.ml", 5))
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed, owners


def run_command(model, feed, folder, device):
    for name, x in feed.items():
        np.save(folder / f"{name}.npy", x)
    files = [folder / f"{name}.npy" for name in feed]
    return ["run", model, *files, "--devices", device, "--output-dir", folder]


def is_close(actual, expected):
    return (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and np.allclose(
        actual, expected, rtol=1e-4, atol=2e-5
    )


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    "layers",
    [
        attention,
        indexing,
        einsums,
        sampling,
        vocoding,
        pooling,
        matrices,
        trees,
        fused_layers,
        fused_attention,
    ],
)
def test_each_layer_matches_also_once_saved(layers, device, tmp_path):
    domain = "com.microsoft" if layers.__name__.startswith("fused") else ""
    domain = "ai.onnx.ml" if layers is trees else domain
    # ONNX Runtime lacks the newest version of RoiAlign.
    model, feed, owners = make_model(layers(), domain, 21 if layers is sampling else 23)
    file, saved = tmp_path / "model.onnx", tmp_path / "saved.onnx"
    onnx.save(model, file)
    tandem(*run_command(file, feed, tmp_path, device))
    tandem("export", file, saved)

    expected, again = (onnxruntime.InferenceSession(f).run(None, feed) for f in (file, saved))
    wrong = [
        (way, *owner)
        for i, owner in enumerate(owners)
        for way, actual in [("run", np.load(tmp_path / f"output_{i}.npy")), ("saved", again[i])]
        if not is_close(actual, expected[i])
    ]
    assert not wrong


def test_an_index_beyond_its_own_axis_fails_the_run(tmp_path):
    model, feed, _ = make_model([("GatherND", [normal(3, 4), np.array([[0, 5]])], {})])
    onnx.save(model, tmp_path / "model.onnx")
    result = attempt(BIN / "tandem", *run_command(tmp_path / "model.onnx", feed, tmp_path, "cpu"))
    assert result.returncode != 0
    assert "index 5 is out of range" in result.stderr


def test_random_numbers_have_their_distribution_and_follow_their_seed(tmp_path):
    like, spread = [normal(100, 100)], {"mean": 3.0, "scale": 2.0}
    layers = [("RandomNormalLike", like, spread | {"seed": seed}) for seed in (1.0, 1.0, 2.0)]
    layers.append(("RandomUniform", [], {"shape": [10000], "low": -1.0, "high": 3.0}))
    model, feed, _ = make_model(layers)
    onnx.save(model, tmp_path / "model.onnx")
    tandem(*run_command(tmp_path / "model.onnx", feed, tmp_path, "cpu"))
    first, same, other, uniform = (np.load(tmp_path / f"output_{i}.npy") for i in range(4))
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.1)
    assert np.array_equal(first, same)
    assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.05
    assert np.quantile(uniform, [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.1)


def test_a_forests_scores_are_transformed_as_the_standard_says(tmp_path):
    """ONNX Runtime swaps the two transforms."""
    op, operands, forest = next(trees())
    layers = [(op, operands, forest | {"post_transform": transform}) for transform in range(3)]
    model, feed, _ = make_model(layers, "ai.onnx.ml")
    onnx.save(model, tmp_path / "model.onnx")
    tandem(*run_command(tmp_path / "model.onnx", feed, tmp_path, "cpu"))
    plain, softmax, logistic = (np.load(tmp_path / f"output_{i}.npy") for i in range(3))
    assert is_close(softmax, np.exp(plain) / np.exp(plain).sum(axis=1, keepdims=True))
    assert is_close(logistic, 1 / (1 + np.exp(-plain)))


def test_draws_follow_their_chances(tmp_path):
    chances = np.float32([[0, 0.25, 0.75, 0], [0.5, 0, 0, 0.5]])
    with np.errstate(divide="ignore"):
        layers = [("Multinomial", [np.log(chances) + 3], {"sample_size": 4000})]
    layers.append(("Bernoulli", [np.float32([[0], [0.3], [1]]).repeat(4000, 1)], {}))
    model, feed, _ = make_model(layers)
    onnx.save(model, tmp_path / "model.onnx")
    tandem(*run_command(tmp_path / "model.onnx", feed, tmp_path, "cpu"))
    classes, coins = (np.load(tmp_path / f"output_{i}.npy") for i in range(2))
    shares = np.array([np.bincount(row, minlength=4) / 4000 for row in classes])
    assert shares == pytest.approx(chances, rel=0.1)
    assert coins.mean(axis=1).tolist() == [0, pytest.approx(0.3, rel=0.1), 1]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [[0, 1], [0, 3]]])
def test_a_sparse_weight_is_made_dense(indices, tmp_path):
    model, feed, _ = make_model([("Add", [np.ones((2, 3), np.float32), weights(2, 3)], {})])
    values = numpy_helper.from_array(np.float32([4, 7]), model.graph.initializer.pop().name)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    onnx.save(model, tmp_path / "model.onnx")
    result = attempt(BIN / "tandem", *run_command(tmp_path / "model.onnx", feed, tmp_path, "cpu"))
    if indices[1] == [0, 3]:
        assert "has the index 3" in result.stderr
    else:
        assert np.load(tmp_path / "output_0.npy").tolist() == [[1, 5, 1], [1, 1, 8]]


FUNCTIONS = """
<ir_version: 10, opset_import: ["": 18, "own": 1]>
calls (float[2, 3] x) => (float[2, 3] y) {
    t = own.Twice <slope = 0.5> (x)
    y = own.Leak (t, x)
}
<domain: "own", opset_import: ["": 18, "own": 1]>
Twice <slope> (x) => (y) {
    t = own.Leak <alpha: float = @slope> (x)
    y = own.Leak <alpha: float = @slope> (t)
}
<domain: "own", opset_import: ["": 18]>
Leak <alpha: float = 0.25> (x, most) => (y) {
    t = LeakyRelu <alpha: float = @alpha> (x)
    shift = Constant <value = float[1] {0.125}> ()
    sum = Add (t, shift)
    y = Sum (sum, sum)
}
"""


def test_a_models_own_functions_take_their_callers_attributes(tmp_path):
    onnx.save(onnx.parser.parse_model(FUNCTIONS), tmp_path / "model.onnx")
    x = expected = normal(2, 3) - 3
    tandem(*run_command(tmp_path / "model.onnx", {"x": x}, tmp_path, "cpu"))
    for alpha in (0.5, 0.5, 0.25):
        expected = 2 * (np.where(expected < 0, alpha * expected, expected) + 0.125)
    assert is_close(np.load(tmp_path / "output_0.npy"), expected)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    endless = FUNCTIONS.replace("y = Sum (sum, sum)", "y = own.Twice (sum)")
    onnx.save(onnx.parser.parse_model(endless), tmp_path / "model.onnx")
    assert "calls itself" in attempt(BIN / "tandem", "plan", tmp_path / "model.onnx").stderr


def test_expm1_and_log1p_keep_the_digits_of_a_small_float64(tmp_path):
    x = np.array([1e-300, -1e-12, 1.9e-4, -2.1e-4, 0.3, -0.9, 40])
    model, feed, _ = make_model([("Expm1", [x], {}), ("Log1p", [x], {})], "", 29)
    onnx.save(model, tmp_path / "model.onnx")
    tandem(*run_command(tmp_path / "model.onnx", feed, tmp_path, "cpu"))
    for index, expected in enumerate([np.expm1(x), np.log1p(x)]):
        np.testing.assert_allclose(np.load(tmp_path / f"output_{index}.npy"), expected, rtol=1e-10)
