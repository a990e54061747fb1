"""Decoders as onnxruntime-genai's builder writes them, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import tandem

HEADS, KEY_HEADS, HEAD_SIZE, WORDS, LAYERS = 6, 2, 32, 20, 2
WIDTH = HEADS * HEAD_SIZE
CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


def make_decoder(*, packed=True, rotated=HEAD_SIZE, rotates_apart=False, **attributes):
    random = np.random.default_rng(0)
    angles = np.outer(np.arange(400), 0.8 ** np.arange(rotated // 2))
    weights = {
        "cos": np.cos(angles),
        "sin": np.sin(angles),
        "x": random.normal(size=(WORDS, WIDTH)),
    }
    nodes = []

    def add(op, inputs, outputs, domain="", **settings):
        nodes.append(helper.make_node(op, inputs, outputs.split(), domain=domain, **settings))
        return outputs

    def project(x, name, heads):
        weights[f"{name}.weight"] = random.normal(size=(WIDTH, heads * HEAD_SIZE)) / WIDTH**0.5
        return add("MatMul", [x, f"{name}.weight"], name)

    one = add("Constant", [], "one", value_ints=[1])
    count = add("ReduceSum", ["attention_mask", one], "count", keepdims=0)
    last = add("Cast", [add("Sub", [count, one], "less")], "last", to=TensorProto.INT32)
    sizes = [add("Shape", ["attention_mask"], "shape"), add("Constant", [], "axis", value_int=1)]
    total = add("Cast", [add("Gather", sizes, "length")], "total", to=TensorProto.INT32)
    x = add("Gather", ["x", "input_ids"], "embedded")
    for i in range(LAYERS):
        if packed:
            operands = [project(x, f"all{i}", HEADS + 2 * KEY_HEADS), "", ""]
        else:
            counts = {"q": HEADS, "k": KEY_HEADS, "v": KEY_HEADS}
            operands = [project(x, f"{name}{i}", heads) for name, heads in counts.items()]
        for j in range(2 * rotates_apart):
            inputs = [operands[j], "position_ids", "cos", "sin"]
            operands[j] = add("RotaryEmbedding", inputs, f"turned{i}{j}", "com.microsoft")
        operands += [f"past_key_values.{i}.key", f"past_key_values.{i}.value", last, total]
        operands += [] if rotates_apart else ["cos", "sin"]
        outputs = f"attended{i} present.{i}.key present.{i}.value"
        fixed = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": int(not rotates_apart)}
        add("GroupQueryAttention", operands, outputs, "com.microsoft", **fixed, **attributes)
        x = add("Add", [x, f"attended{i}"], "logits" if i == LAYERS - 1 else f"sum{i}")

    def port(name, shape, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, shape)

    lengths = {"input_ids": "new", "attention_mask": "total", "position_ids": "new"}
    inputs = [port(name, ["batch", length], TensorProto.INT64) for name, length in lengths.items()]
    inputs += [port(f"past_key_values.{c}", ["batch", KEY_HEADS, "past", "size"]) for c in CACHES]
    outputs = [port("logits", ["batch", "new", WIDTH])]
    outputs += [port(f"present.{c}", ["batch", KEY_HEADS, "total", "size"]) for c in CACHES]
    constants = [numpy_helper.from_array(w.astype("f"), name) for name, w in weights.items()]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def calls(lengths, prompts=None):
    """`prompts` has the length of each sequence of a batch, within the first call."""
    random = np.random.default_rng(1)
    mask = np.zeros((len(prompts or [0]), 0), np.int64)
    for length in lengths:
        is_real = np.arange(length) < np.array(prompts if prompts and not mask.size else [[length]])
        mask = np.hstack([mask, np.broadcast_to(is_real, (len(mask), length))])
        yield {
            "input_ids": random.integers(WORDS, size=(len(mask), length)),
            "attention_mask": mask,
            "position_ids": mask.cumsum(axis=1)[:, -length:] - 1,
        }


def plain_loop(run, feeds):
    past = [np.zeros((len(feeds[0]["input_ids"]), KEY_HEADS, 0, HEAD_SIZE), "f")] * len(CACHES)
    for feed in feeds:
        names = [f"past_key_values.{cache}" for cache in CACHES]
        logits, *past = run(feed | dict(zip(names, past, strict=True)))
        yield logits


def compare(file, feeds, device):
    session, model = onnxruntime.InferenceSession(file), tandem.load(file, devices=device)
    context = model.context()
    expected = plain_loop(lambda feed: session.run(None, feed), feeds)
    looped = plain_loop(lambda feed: model.run(feed).values(), feeds)
    for feed, wanted, logits in zip(feeds, expected, looped, strict=True):
        is_real = feed["attention_mask"][:, -wanted.shape[1] :] == 1
        np.testing.assert_allclose(logits[is_real], wanted[is_real], atol=1e-4)
        np.testing.assert_allclose(context(**feed)[is_real], wanted[is_real], atol=1e-4)


FORMS = {
    "packed": {},
    "separate": {"packed": False, "scale": 0.3, "softcap": 2.0},
    "partly interleaved": {"rotated": 16, "rotary_interleaved": 1},
    "window": {"local_window_size": 4},
    "rotated apart": {"packed": False, "rotates_apart": True},
}


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("form", FORMS)
def test_the_plain_loop_and_a_context_match(form, device):
    compare(make_decoder(**FORMS[form]), list(calls([5, 1, 1, 3, 1])), device)


def test_a_cache_outgrows_its_first_room():
    compare(make_decoder(), list(calls([100, 1, 200, 1, 1])), "cpu")


@pytest.mark.parametrize("form", ["packed", "window"])
def test_each_sequence_of_a_batch_goes_on_after_its_own_end(form):
    compare(make_decoder(**FORMS[form]), list(calls([6, 1, 1, 1], [[6], [2], [4]])), "cpu")


def test_caches_that_do_not_end_with_the_sequence_are_refused():
    model = tandem.load(make_decoder(), devices="cpu")
    context = model.context()
    prompt, token = calls([4, 1], [[2]])
    context(**prompt)
    with pytest.raises(tandem.Error, match="a single sequence must have no padding"):
        context(**token)
    with pytest.raises(tandem.Error, match="past and present share one buffer"):
        context(**token | {"attention_mask": np.ones((1, 3), np.int64)})
    assert context.length == 4
