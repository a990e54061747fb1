"""TFLite's IF and WHILE, against LiteRT."""

import numpy as np
import pytest
from programs import BIN, attempt, tandem
from tflite_models import Maker, options, run_litert

F32, I32 = np.float32, np.int32


def subgraph(outer, ports, make_results):
    """Adds a subgraph with inputs of these shapes and types, and gives its number."""
    m = Maker()
    m.model = outer.model
    m.graph.inputs = [m.tensor(*port) for port in ports]
    m.graph.outputs = make_results(m, *m.graph.inputs)
    outer.model.subgraphs.append(m.graph)
    return len(outer.model.subgraphs) - 1


def is_positive(m, x):
    total = m.op("SUM", x, [0, 1], using=options("Reducer"))
    return m.op("GREATER", total, F32(0), types=[bool])


def branch(m, x, activation="TANH"):
    ports = [((2, 3), F32), ((4, 3), F32)]
    dense = options("FullyConnected")
    sides = options(
        "If",
        thenSubgraphIndex=subgraph(
            m, ports, lambda b, x, w: [b.op("FULLY_CONNECTED", x, w, -1, using=dense)]
        ),
        elseSubgraphIndex=subgraph(m, ports, lambda b, x, w: [b.op(activation, x)]),
    )
    return m.op("EXP", m.op("IF", is_positive(m, x), x, m.weights(4, 3), using=sides))


def recurrence(m, x):
    """As the converter writes one: each turn reads a row, and replaces a row of the results."""
    ports = [((), I32), ((1, 3), F32), ((4, 3), F32), ((4, 3), F32), ((3, 3), F32)]
    join, dense = options("Concatenation"), options("FullyConnected")

    def turn(b, i, state, results, x, w):
        row = b.op("GATHER", x, i, using=options("Gather"))
        state = b.op("TANH", b.op("ADD", b.op("FULLY_CONNECTED", state, w, -1, using=dense), row))
        after = b.op("ADD", i, I32(1), types=[I32])
        before, rest = (
            b.op("PACK", n, I32(last), using=options("Pack", valuesCount=2), types=[I32])
            for n, last in [(i, -1), (after, 0)]
        )
        parts = b.op("SLICE", results, [0, 0], before), b.op("SLICE", results, rest, [-1, -1])
        return [after, state, b.op("CONCATENATION", parts[0], state, parts[1], using=join), x, w]

    loop = options(
        "While",
        condSubgraphIndex=subgraph(
            m, ports, lambda b, i, *_: [b.op("LESS", i, I32(4), types=[bool])]
        ),
        bodySubgraphIndex=subgraph(m, ports, turn),
    )
    first = I32(0), np.zeros((1, 3), F32), np.zeros((4, 3), F32), x, m.weights(3, 3)
    return m.op("WHILE", *first, using=loop, types=[port[1] for port in ports])[1:3]


def compare(m, outputs, array, folder):
    file = folder / "model.tflite"
    m.save(outputs, file)
    np.save(folder / "x.npy", array)
    tandem("run", file, folder / "x.npy", "--devices=cpu", "--output-dir", folder)
    for index, expected in enumerate(run_litert(file, [array])):
        actual = np.load(folder / f"output_{index}.npy")
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, strict=True)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_takes_either_side(sign, tmp_path):
    m = Maker()
    compare(m, branch(m, m.input(2, 3)), sign * np.abs(m.arrays[0]), tmp_path)


def test_a_loop_fills_a_list(tmp_path):
    m = Maker()
    compare(m, recurrence(m, m.input(4, 3)), m.arrays[0], tmp_path)


def refusal(m, output, folder):
    m.save(output, folder / "model.tflite")
    return attempt(BIN / "tandem", "plan", folder / "model.tflite").stderr


def test_a_missing_operator_in_a_subgraph_is_listed(tmp_path):
    m = Maker()
    y = branch(m, m.input(2, 3), "SKIP_GRAM")
    assert "unsupported operators: SKIP_GRAM\n" in refusal(m, y, tmp_path)


def test_a_subgraph_must_fit_its_caller(tmp_path):
    m = Maker()
    y = branch(m, m.input(2, 3))
    m.model.subgraphs[2].inputs.pop()
    assert "(IF): the inputs and outputs of its subgraphs do not fit" in refusal(m, y, tmp_path)
