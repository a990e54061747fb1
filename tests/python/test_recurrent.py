"""ONNX's recurrent layers, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from programs import BIN, attempt, tandem
from test_onnx_long_tail import RANDOM, Fixed, is_close, make_model, normal, run_command, weights

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
STEPS, BATCH, INPUTS, UNITS = 5, 3, 4, 19


def layer(op, lengths=None, peepholes=False, **attributes):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    columns = GATES[op] * UNITS
    operands = [
        normal(STEPS, BATCH, INPUTS),
        weights(directions, columns, INPUTS),
        Fixed(normal(directions, columns, UNITS) / 6),
        weights(directions, 2 * columns),
        lengths,
        normal(directions, BATCH, UNITS),
    ]
    if op == "LSTM":
        operands.append(normal(directions, BATCH, UNITS))
        operands.append(weights(directions, 3 * UNITS) if peepholes else None)
    return op, operands, attributes | {"hidden_size": UNITS, "outputs": 3 if op == "LSTM" else 2}


def directions():
    for op, direction in itertools.product(GATES, ["forward", "reverse", "bidirectional"]):
        yield layer(op, direction=direction)
        yield layer(op, np.int32([2, 5, 0]), direction=direction)
        op, operands, attributes = layer(op, direction=direction)
        yield op, operands[:3], attributes


def options():
    both = {"direction": "bidirectional"}
    yield layer("LSTM", peepholes=True, clip=0.8, **both)
    yield layer("LSTM", input_forget=1)
    yield layer("GRU", linear_before_reset=1, clip=0.8, **both)
    yield layer("GRU", clip=0.8)
    numbers = {"activation_alpha": [0.3, 0.9], "activation_beta": [0.4, 0.7]}
    yield layer("LSTM", activations=["HardSigmoid", "Softsign", "ScaledTanh"], **numbers)
    yield layer("GRU", activations=["Sigmoid", "Affine", "HardSigmoid", "Relu"], **numbers, **both)
    yield layer("RNN", activations=["Relu"], clip=1.5)
    yield layer("RNN", activations=["LeakyRelu", "Elu"], activation_alpha=[0.2, 0.2], **both)
    op, operands, attributes = layer("LSTM", **both)
    yield op, [x.content if isinstance(x, Fixed) else x for x in operands], attributes


def quantised():
    """ONNX Runtime rounds as many sequences together as a thread has, so there is one."""
    for directions, by_column, kind in [(1, False, np.int8), (2, True, np.uint8)]:
        shape = (directions, 4 * UNITS) if by_column else (directions,)
        scale = Fixed(RANDOM.uniform(0.003, 0.006, shape).astype(np.float32))
        zero = Fixed(np.full(shape, 130 if by_column else 0, kind))
        # Seven bits, since ONNX Runtime's sums of larger products saturate on some processors.
        low, high = (70, 190) if by_column else (-60, 60)
        w, r = (
            Fixed(RANDOM.integers(low, high, (directions, n, 4 * UNITS)).astype(kind))
            for n in (INPUTS, UNITS)
        )
        operands = [normal(STEPS, 1, INPUTS), w, r, weights(directions, 8 * UNITS), *[None] * 4]
        direction = "forward" if directions == 1 else "bidirectional"
        attributes = {"hidden_size": UNITS, "direction": direction, "outputs": 3}
        yield "DynamicQuantizeLSTM", [*operands, scale, zero, scale, zero], attributes


def results(file, feed, count, folder, device="cpu"):
    tandem(*run_command(file, feed, folder, device))
    return [np.load(folder / f"output_{i}.npy") for i in range(count)]


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("layers", [directions, options, quantised])
def test_each_layer_matches_also_once_saved(layers, device, tmp_path):
    model, feed, owners = make_model(layers(), "com.microsoft" if layers is quantised else "", 17)
    file, saved = tmp_path / "model.onnx", tmp_path / "saved.onnx"
    onnx.save(model, file)
    tandem("export", file, saved)
    expected = onnxruntime.InferenceSession(file).run(None, feed)
    ways = {
        "run": results(file, feed, len(owners), tmp_path, device),
        "saved": results(saved, feed, len(owners), tmp_path, device),
        "saved, at home": onnxruntime.InferenceSession(saved).run(None, feed),
    }
    wrong = [
        (way, *owner)
        for way, actual in ways.items()
        for i, owner in enumerate(owners)
        if not is_close(actual[i], expected[i])
    ]
    assert not wrong


@pytest.mark.parametrize("op", GATES)
def test_the_batch_may_come_first(op, tmp_path):
    """ONNX Runtime lacks that layout."""
    op, operands, attributes = layer(op, direction="bidirectional")
    model, feed, owners = make_model([(op, operands, attributes)], "", 17)
    y, *states = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    operands = [x.swapaxes(0, 1).copy() if isinstance(x, np.ndarray) else x for x in operands]
    model, feed, _ = make_model([(op, operands, attributes | {"layout": 1})], "", 17)
    onnx.save(model, tmp_path / "model.onnx")
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert all(
        map(is_close, results(tmp_path / "model.onnx", feed, len(owners), tmp_path), expected)
    )


@pytest.mark.parametrize("length", [-1, STEPS + 1])
def test_a_length_outside_the_sequence_fails_the_run(length, tmp_path):
    model, feed, _ = make_model([layer("GRU", np.int32([1, length, 2]))], "", 17)
    onnx.save(model, tmp_path / "model.onnx")
    result = attempt(BIN / "tandem", *run_command(tmp_path / "model.onnx", feed, tmp_path, "cpu"))
    assert result.returncode != 0
    assert "is out of range" in result.stderr
