import copy
import pickle
import threading

import numpy as np
import pytest
from models import save_model
from onnx import helper

import tandem


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Gives all its inputs so far, negated."""
    nodes = [
        helper.make_node("Concat", ["past_0", "x"], ["present_0"], axis=1),
        helper.make_node("Neg", ["present_0"], ["y"]),
    ]
    inputs = {"past_0": ("f", [1, "past"]), "x": ("f", [1, "new"])}
    outputs = {"present_0": ("f", [1, "all"]), "y": ("f", [1, "all"])}
    file = save_model(tmp_path_factory.mktemp("context") / "model.onnx", nodes, inputs, outputs)
    return tandem.load(file, devices="cpu")


def test_a_context_keeps_copies_and_cuts_back_its_state(history):
    context = history.context(capacity=4)
    assert [port.name for port in context.inputs + context.outputs] == ["x", "y"]
    assert context([[1, 2]]).tolist() == [[-1, -2]]
    forks = context.copy(), copy.copy(context), copy.deepcopy(context)
    assert context.run({"x": [[3]]})["y"].tolist() == [[-1, -2, -3]]
    with pytest.raises(tandem.Error, match="past its capacity of 4"):
        context([[0, 0]])
    assert context.length == 3
    context.truncate(1)
    assert context(x=[[7]]).tolist() == [[-1, -7]]
    context.reset()
    assert context([[8]]).tolist() == [[-8]]
    assert [fork([[9]]).tolist() for fork in forks] == [[[-1, -2, -9]]] * 3


def test_what_a_context_refuses(history):
    assert history.context(pairs={}).inputs == history.inputs
    with pytest.raises(tandem.Error, match="the output 'z', which the model lacks"):
        history.context(pairs={"past_0": "z"})
    with pytest.raises(tandem.Error, match="capacity must be a count"):
        history.context(capacity=-1)
    with pytest.raises(tandem.Error, match="cannot be pickled"):
        pickle.dumps(history.context())


def test_threads_that_share_a_context_lose_no_call(history):
    context, results = history.context(), []

    def call():
        for _ in range(200):
            try:
                results.append(context(np.ones((1, 1), "f")).size)
            except tandem.Error as error:
                results.append(str(error))

    threads = [threading.Thread(target=call) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    sizes = sorted(result for result in results if isinstance(result, int))
    assert sizes == list(range(1, context.length + 1))
    assert all("another thread" in result for result in results if isinstance(result, str))
