"""TFLite's recurrent layers and variables give LiteRT's numbers over several calls."""

import re

import numpy as np
import pytest
from ai_edge_litert import interpreter
from ai_edge_litert import schema_py_generated as schema
from programs import SHARED, relative_error
from tflite_models import RELU, RELU6, Maker, options, write

import tandem

TANH, NONE = 4, -1
STEPS, BATCH, INPUTS, UNITS, PROJECTED = 4, 2, 6, 20, 8
CALLS = 6


def with_scale(m, index, scale, zero=0):
    numbers = schema.QuantizationParametersT()
    numbers.scale, numbers.zeroPoint = [scale], [zero]
    m.graph.tensors[index].quantization = numbers
    return index


def variable(m, shape, dtype=np.float32):
    index = m.tensor(shape, dtype)
    m.graph.tensors[index].isVariable = True
    return index


def weights(m, form, *shape, dtype=np.int8):
    """Between -0.5 and 0.5, with a scale of their own unless `form` is float."""
    if form == "float":
        return m.weights(*shape) / 2
    most = np.iinfo(dtype).max
    numbers = m.random.integers(-most, most, shape).astype(dtype)
    return with_scale(m, m.operand(numbers), m.random.uniform(0.2, 0.5) / most)


def bias(m, form, count):
    if form != "integer":
        return m.weights(count)
    return with_scale(m, m.operand(m.random.integers(-3000, 3000, count).astype(np.int32)), 1e-4)


def activations(m, form, *shape):
    x = m.input(*shape)
    if form != "integer":
        return x
    m.graph.tensors[x].type = schema.TensorType.INT8
    return with_scale(m, x, 0.013, -9)


def lstm_weights(m, form, coupled=False, peepholes=False, projects=False):
    def by_gate(make, gates=4):
        return [NONE if coupled and gate == 0 else make() for gate in range(gates)]

    width = PROJECTED if projects else UNITS
    peephole_type = np.int16 if form == "integer" else np.int8
    return [
        *by_gate(lambda: weights(m, form, UNITS, INPUTS)),
        *by_gate(lambda: weights(m, form, UNITS, width)),
        *by_gate(lambda: weights(m, form, UNITS, dtype=peephole_type) if peepholes else NONE, 3),
        *by_gate(lambda: bias(m, form, UNITS)),
        *([weights(m, form, width, UNITS), bias(m, form, width)] if projects else [NONE] * 2),
    ]


def lstm(form, name="UNIDIRECTIONAL_SEQUENCE_LSTM", normalised=False, fields=None, **features):
    def make(m):
        settings = {"fusedActivationFunction": TANH} | (fields or {})
        order = (STEPS, BATCH) if settings.get("timeMajor") else (BATCH, STEPS)
        x = activations(m, form, *((BATCH,) if name == "LSTM" else order), INPUTS)
        shapes = (BATCH, PROJECTED if features.get("projects") else UNITS), (BATCH, UNITS)
        states = [variable(m, shape) for shape in shapes]
        if form == "integer":
            states[0] = with_scale(m, variable(m, shapes[0], np.int8), 0.007, 3)
            states[1] = with_scale(m, variable(m, shapes[1], np.int16), 2**-11)
        scales = [m.weights(UNITS) if normalised else NONE for _ in range(4)]
        scales[0] = NONE if features.get("coupled") else scales[0]
        using = options("LSTM" if name == "LSTM" else "UnidirectionalSequenceLSTM", **settings)
        operands = [x, *lstm_weights(m, form, **features), *states, *scales]
        y = m.op(name, *operands, using=using, types=[np.int8 if form == "integer" else np.float32])
        if form == "integer":
            inner = [m.tensor([0], np.float32) for _ in range(4)]
            m.graph.operators[-1].intermediates = [*inner, m.tensor([0], np.int8)]
            for index in (y, m.graph.operators[-1].intermediates[-1]):
                with_scale(m, index, 0.007, 3)
        return y

    return make


def bidirectional_lstm(merged):
    def make(m):
        x = m.input(STEPS, BATCH, INPUTS)
        both = lstm_weights(m, "float", peepholes=True) + lstm_weights(m, "float", coupled=True)
        states = [variable(m, (BATCH, UNITS)) for _ in range(4)]
        using = options(
            "BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=merged
        )
        operands = [x, *both, *states, *[NONE] * 9]
        types = [np.float32] * (1 if merged else 2)
        return m.op("BIDIRECTIONAL_SEQUENCE_LSTM", *operands, using=using, types=types)

    return make


def rnn(form, name, kind, shape, **fields):
    def make(m):
        operands = [m.input(*shape)]
        for _ in range(2 if name.startswith("BI") else 1):
            operands += [weights(m, form, UNITS, INPUTS), weights(m, form, UNITS, UNITS)]
            operands += [m.weights(UNITS), variable(m, (BATCH, UNITS))]
        operands += [NONE] * (3 if name.startswith("BI") else 0)
        return m.op(name, *operands, using=options(kind, **fields))

    return make


def svdf(form, rank, **fields):
    def make(m):
        filters, memory = 6 * rank, 3
        x = activations(m, form, BATCH, INPUTS)
        wide = np.int16 if form == "integer" else np.int8
        operands = [
            weights(m, form, filters, INPUTS),
            weights(m, form, filters, memory, dtype=wide),
        ]
        state = variable(
            m, (BATCH, memory * filters), np.int16 if form == "integer" else np.float32
        )
        using = options("SVDF", rank=rank, fusedActivationFunction=RELU, **fields)
        types = [np.int8 if form == "integer" else np.float32]
        y = m.op("SVDF", x, *operands, bias(m, form, 6), state, using=using, types=types)
        if form == "integer":
            with_scale(m, state, 3e-4)
            with_scale(m, y, 0.005, -20)
        return y

    return make


def resource_variables(m):
    """A window of the last two inputs, scaled by a variable that is only initialised."""

    def handle(name):
        index = m.op("VAR_HANDLE", using=options("VarHandle", sharedName=name))
        m.graph.tensors[index].type = schema.TensorType.RESOURCE
        return index

    main, m.graph = m.graph, schema.SubGraphT()
    m.graph.tensors, m.graph.inputs, m.graph.outputs, m.graph.operators = [], [], [], []
    m.op("ASSIGN_VARIABLE", handle("window"), m.op("FILL", [2, 3], np.float32(0.5)), types=[])
    m.op("ASSIGN_VARIABLE", handle("factor"), m.weights(3), types=[])
    m.model.subgraphs.append(m.graph)
    m.graph = main

    m.op("CALL_ONCE", using=options("CallOnce", initSubgraphIndex=1), types=[])
    window = handle("window")
    joined = m.op("CONCATENATION", m.op("READ_VARIABLE", window), m.input(1, 3))
    m.op("ASSIGN_VARIABLE", window, m.op("SLICE", joined, [1, 0], [2, 3]), types=[])
    scaled = m.op("MUL", joined, m.op("READ_VARIABLE", handle("factor")))
    return [scaled, m.op("READ_VARIABLE", window)]


CLIPS = {"cellClip": 0.6, "projClip": 0.4}
ASYMMETRIC = {"asymmetricQuantizeInputs": True}
ALL_FEATURES = {"coupled": True, "peepholes": True, "projects": True, "fields": CLIPS}
SEQUENCE_RNN = "UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", (BATCH, STEPS, INPUTS)
CASES = {
    "lstm": lstm("float"),
    "lstm-coupled": lstm("float", coupled=True, peepholes=True, fields=CLIPS | {"timeMajor": True}),
    "lstm-relu": lstm("float", fields={"fusedActivationFunction": RELU}),
    "lstm-relu6": lstm("float", fields={"fusedActivationFunction": RELU6}),
    "lstm-normalised": lstm("float", normalised=True, **ALL_FEATURES),
    "lstm-one-step": lstm("float", "LSTM", peepholes=True),
    "lstm-hybrid": lstm("hybrid"),
    "lstm-hybrid-asymmetric": lstm("hybrid", peepholes=True, fields=ASYMMETRIC),
    "lstm-hybrid-projected": lstm("hybrid", **ALL_FEATURES),
    "lstm-integer": lstm("integer", fields={"timeMajor": True}),
    # With a projection, LiteRT's integer layer applies only as many peepholes as it has outputs.
    "lstm-integer-coupled": lstm("integer", coupled=True, peepholes=True, fields=CLIPS),
    "lstm-integer-projected": lstm(
        "integer", coupled=True, projects=True, fields={"projClip": 0.1}
    ),
    "lstm-bidirectional": bidirectional_lstm(merged=False),
    "lstm-bidirectional-merged": bidirectional_lstm(merged=True),
    "rnn": rnn("float", *SEQUENCE_RNN, fusedActivationFunction=TANH),
    "rnn-hybrid": rnn("hybrid", *SEQUENCE_RNN, fusedActivationFunction=TANH),
    "rnn-one-step": rnn("float", "RNN", "RNN", (BATCH, INPUTS), fusedActivationFunction=RELU6),
    "rnn-bidirectional": rnn(
        "float",
        "BIDIRECTIONAL_SEQUENCE_RNN",
        "BidirectionalSequenceRNN",
        (BATCH, STEPS, INPUTS),
        fusedActivationFunction=RELU,
        mergeOutputs=True,
    ),
    "svdf": svdf("float", 2),
    "svdf-hybrid": svdf("hybrid", 1, **ASYMMETRIC),
    "svdf-integer": svdf("integer", 2),
    "resource-variables": resource_variables,
}


def litert_calls(file, count, resolver):
    """Gives the input and the outputs of each call."""
    runner = interpreter.Interpreter(str(file), experimental_op_resolver_type=resolver)
    runner.allocate_tensors()
    random = np.random.default_rng(1)
    (port,) = runner.get_input_details()
    for _ in range(count):
        x = random.uniform(-1, 1, port["shape"])
        if port["dtype"] != np.float32:
            x *= np.iinfo(port["dtype"]).max
        x = x.astype(port["dtype"])
        runner.set_tensor(port["index"], x)
        runner.invoke()
        yield x, [runner.get_tensor(output["index"]) for output in runner.get_output_details()]


def check_calls(model, calls, steps=0, strays=0):
    """Integers may differ by so many steps, and that share of them by more."""

    def check(actual, expected):
        arrays = actual if isinstance(actual, tuple) else [actual]
        for ours, theirs in zip(arrays, expected, strict=True):
            if theirs.dtype == np.float32:
                assert relative_error(ours, theirs) < 1e-4
            else:
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
                assert np.mean(np.abs(ours.astype(np.int64) - theirs) > steps) <= strays

    context = model.context()
    for x, expected in calls:
        check(context(x), expected)
    first, expected = calls[0]
    check(model(first), expected)
    check(model.submit(first).result(), expected)
    with pytest.raises(AssertionError):
        for x, later in calls[1:]:
            check(model(x), later)
    context.reset()
    check(context(first), expected)


@pytest.mark.parametrize("name", CASES)
def test_each_layer_matches_over_several_calls(name, tmp_path):
    maker, file = Maker(), tmp_path / "model.tflite"
    maker.save(CASES[name](maker), file)
    calls = list(
        litert_calls(file, CALLS, interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    )
    check_calls(tandem.load(file, devices="cpu"), calls, steps=1 if name == "svdf-integer" else 0)


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("name", ["mnist_lstm", "keyword_scrambled", "dtln_noise_suppression"])
def test_a_published_model_matches_over_several_calls(name, is_split, tmp_path):
    file = SHARED / f"data/tflite/{name}.tflite"
    if not file.exists():
        pytest.skip(f"{file} is missing")
    strays = 0
    if name == "keyword_scrambled":
        # Its own output is the same for every input, so the results of its SVDFs are added. Its
        # scrambled weights make many steps of one, which its first QUANTIZE may differ by.
        strays = 0.05
        content = schema.ModelT.InitFromPackedBuf(file.read_bytes())
        graph = content.subgraphs[0]
        results = [op.outputs[0] for op in graph.operators if len(op.inputs) == 5]
        graph.outputs = [*graph.outputs, *results]
        write(content, file := tmp_path / "model.tflite")
    model = tandem.load(file, devices="opencl,cpu" if is_split else "cpu", goal="listed")
    if is_split:
        names = [layer.name for layer in model.plan.layers if layer.device.startswith("opencl")]
        pins = {re.sub(r"[*?[\\]", "?", name): "cpu" for name in names[len(names) // 2 :]}
        model = tandem.load(file, devices="opencl,cpu", goal="listed", pins=pins)
    assert len({layer.device for layer in model.plan.layers}) == 1 + is_split
    check_calls(model, list(litert_calls(file, 30, interpreter.OpResolverType.AUTO)), strays=strays)
