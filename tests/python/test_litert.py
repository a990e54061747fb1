"""tandem.litert against LiteRT's Interpreter. Each scenario runs on both, and must end alike."""

import inspect
import sys

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from programs import SHARED, succeed
from test_tflite_metadata import add_signature, named
from test_tflite_state import CASES, resource_variables
from tflite_models import Maker

import tandem.litert

X = np.linspace(-1, 1, 2 * 6 * 6 * 3, dtype=np.float32).reshape(2, 6, 6, 3)
INNER, WEIGHTS, OUTPUT = 3, 1, 4
PLAIN_KERNELS = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_alike([actual[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    else:
        assert actual == expected


def interpreter(module, file, **options):
    resolver = module.OpResolverType[PLAIN_KERNELS]
    return module.Interpreter(file, experimental_op_resolver_type=resolver, **options)


def check(scenario, file, **options):
    def outcome(module):
        try:
            return scenario(interpreter(module, file, **options))
        except (ValueError, RuntimeError) as error:
            return "raises", isinstance(error, ValueError)

    assert_alike(outcome(tandem.litert), outcome(litert))


def saved(make, file):
    m = Maker()
    m.save(make(m), file)
    return file


@pytest.fixture(scope="module")
def convolution(tmp_path_factory):
    def make(m):
        x = m.input(1, 6, 6, 3, open_axes=[0])
        y = m.op("TANH", m.conv(x, (4, 3, 3, 3)))
        add_signature(m, "serve", {"picture": x}, {"features": y})
        return y

    return saved(make, tmp_path_factory.mktemp("litert") / "model.tflite")


def ready(i, shape=None, strict=False):
    if shape is not None:
        i.resize_tensor_input(0, shape, strict=strict)
    i.allocate_tensors()
    return i


def infer(i, x=X[:1]):
    i.set_tensor(i.get_input_details()[0]["index"], x)
    i.invoke()
    return [i.get_tensor(port["index"]) for port in i.get_output_details()]


def resized(i, x, strict=False):
    return ready(i, x.shape, strict).get_input_details(), i.get_output_details(), infer(i, x)


def through_views(i):
    picture, features = ready(i).tensor(0), i.tensor(OUTPUT)
    picture()[0] = X[1]
    i.invoke()
    return features().copy()


def copies_are_taken(i):
    x = X[:1].copy()
    ready(i).set_tensor(0, x)
    x[...] = 0
    i.invoke()
    i.get_tensor(OUTPUT)[...] = 0
    return i.get_tensor(0), i.get_tensor(OUTPUT)


SCENARIOS = {
    "details": lambda i: (i.get_input_details(), i.get_output_details(), i.num_subgraphs()),
    "details after allocating": lambda i: ready(i).get_output_details(),
    "runs": lambda i: [infer(ready(i), X[:1]), infer(i, X[1:])],
    "views": through_views,
    "copies": copies_are_taken,
    "a constant": lambda i: i.get_tensor(WEIGHTS),
    "open sizes": lambda i: [resized(i, x, strict=True) for x in (X, X[:1], X)],
    "fixed sizes": lambda i: [resized(i, x) for x in (X[:, :4], X, X[:1, :, :5])],
    "a fixed size, strictly": lambda i: i.resize_tensor_input(0, [1, 4, 6, 3], strict=True),
    "a size that no layer takes": lambda i: ready(i, [1, 6, 6, 5]),
    "a shape of two axes": lambda i: i.resize_tensor_input(0, [[1]]),
    "the same size again": lambda i: (ready(i).resize_tensor_input(0, [1, 6, 6, 3]), infer(i)),
    "a run after resizing": lambda i: (ready(i).resize_tensor_input(0, X.shape), i.invoke()),
    "setting too early": lambda i: i.set_tensor(0, X[:1]),
    "getting too early": lambda i: i.get_tensor(OUTPUT),
    "running too early": lambda i: i.invoke(),
    "a wrong type": lambda i: infer(ready(i), X[:1].astype("d")),
    "a wrong rank": lambda i: infer(ready(i), X[0]),
    "a wrong size": lambda i: infer(ready(i), X),
    "a list of arrays": lambda i: infer(ready(i), [X[0]]),
    "a wrong index": lambda i: ready(i).get_tensor(99),
    "a wrong subgraph": lambda i: i.get_tensor_details(1),
    "signatures": lambda i: i.get_signature_list(),
    "a signature": lambda i: [i.get_signature_runner()(picture=x) for x in (X, X[:1, :3])],
    "a signature's details": lambda i: i.get_signature_runner("serve").get_input_details(),
    "a wrong signature": lambda i: i.get_signature_runner("train"),
    "a signature's wrong input": lambda i: i.get_signature_runner()(x=X),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_ends_as_in_litert(convolution, name):
    check(SCENARIOS[name], convolution)


def test_an_inner_tensor_is_that_of_the_last_run(convolution):
    def scenario(i):
        infer(ready(i))
        i.set_tensor(0, X[1:])
        return i.get_tensor(INNER)

    check(scenario, convolution, experimental_preserve_all_tensors=True)


def test_names_and_arguments_are_those_of_litert():
    for name in ("Interpreter", "SignatureRunner"):
        for member, theirs in inspect.getmembers(getattr(litert, name), inspect.isfunction):
            if not member.startswith("_") or member == "__init__":
                ours = getattr(getattr(tandem.litert, name), member)
                assert [*inspect.signature(ours).parameters] == [
                    *inspect.signature(theirs).parameters
                ]


@pytest.mark.parametrize("module", [tandem.litert, litert])
def test_wrong_arguments(module, convolution):
    content = convolution.read_bytes()
    for arguments in (
        {},
        {"model_path": "absent.tflite"},
        {"model_content": b"not a model"},
        {"model_content": content[:100]},
        {"model_content": content, "model_path": convolution},
        {"model_content": content, "num_threads": 0},
    ):
        with pytest.raises(ValueError):
            module.Interpreter(**arguments)


def test_only_a_delegate_for_speed_is_accepted(convolution):
    gpu = tandem.litert.load_delegate("libtensorflowlite_gpu_delegate.so")
    assert infer(ready(tandem.litert.Interpreter(convolution, experimental_delegates=[gpu])))
    for kind in (OSError, ValueError):
        with pytest.raises(kind, match="libedgetpu"):
            tandem.litert.load_delegate("libedgetpu.so.1")


def test_each_signature_has_its_subgraph(tmp_path):
    def make(m):
        x = m.input(3)
        add_signature(m, "negate", {"x": x}, {"y": m.op("NEG", x)})
        m.graph = named(schema.SubGraphT, tensors=[], inputs=[], operators=[])
        m.model.subgraphs.append(m.graph)
        first, second = m.input(3), m.input(3)
        gap = m.op("SUB", first, second)
        add_signature(m, "subtract", {"b": second, "a": first}, {"gap": gap, "again": gap})
        return gap

    def scenario(i):
        negate, subtract = map(i.get_signature_runner, ("negate", "subtract"))
        results = [subtract(a=x, b=x * 3) for x in (X[0, 0, 0], X[0, 0])]
        return i.get_signature_list(), negate(x=X[0, 0, 0]), results, subtract.get_output_details()

    check(scenario, saved(make, tmp_path / "model.tflite"))


@pytest.mark.parametrize("make", [CASES["lstm"], resource_variables])
def test_variables_are_kept_between_calls(make, tmp_path):
    def scenario(i):
        shape = ready(i).get_input_details()[0]["shape"]
        x = np.linspace(-1, 1, shape.prod(), dtype=np.float32).reshape(shape)
        i.get_output_details()
        results = [infer(i, x), infer(ready(i), x)]
        assert not np.allclose(results[0][0], results[1][0])
        i.reset_all_variables()
        return results, infer(i, x)

    check(scenario, saved(make, tmp_path / "model.tflite"))


def test_a_variable_that_signatures_share_is_an_error(tmp_path):
    def make(m):
        outputs = resource_variables(m)
        m.graph.outputs = outputs
        for key in ("first", "second"):
            add_signature(m, key, {"x": m.graph.inputs[0]}, {"y": outputs[0]})
        m.model.signatureDefs[0].subgraphIndex = 0
        m.model.signatureDefs[1].subgraphIndex = len(m.model.subgraphs)
        m.model.subgraphs.append(m.graph)
        return outputs

    i = tandem.litert.Interpreter(saved(make, tmp_path / "model.tflite"))
    i.get_signature_runner("first")(x=X[0, 0, :1])
    with pytest.raises(RuntimeError, match="does not share variables between signatures"):
        i.get_signature_runner("second")(x=X[0, 0, :1])


@pytest.mark.parametrize(
    "name", ["coco_ssd", "dtln", "keyword", "mnist_lstm", "movenet", "resnet8", "tf2", "yamnet"]
)
def test_a_published_model(name):
    """Other tests hold the results against LiteRT's, with a tolerance for each model."""
    file = next(SHARED.rglob(f"{name}*.tflite"), None) or pytest.skip("no ../shared")
    ours, theirs = (interpreter(module, file) for module in (tandem.litert, litert))
    assert_alike(ours.get_tensor_details(), theirs.get_tensor_details())
    assert_alike(ready(ours).get_output_details(), ready(theirs).get_output_details())
    port = theirs.get_input_details()[0]
    x = np.random.default_rng(0).uniform(0, 100, port["shape"]).astype(port["dtype"])
    model = tandem.load(file)
    assert_alike(infer(ours, x), list(model.run({model.inputs[0].name: x}).values()))


UNCHANGED_PROGRAM = """
import importlib.metadata, multiprocessing, sys
import tflite_runtime.interpreter as tflite
from ai_edge_litert import schema_py_generated  # From the real package.
from ai_edge_litert.interpreter import Interpreter

def shape():
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).shape

assert Interpreter is tflite.Interpreter and importlib.metadata.version("tflite-runtime")
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(tflite.__name__, *shape(), *pool.apply(shape))
"""


def test_an_unchanged_program(convolution):
    printed = succeed(sys.executable, "-m", "tandem.litert", "-c", UNCHANGED_PROGRAM, convolution)
    assert printed.split() == ["tandem.litert", *["1", "6", "6", "4"] * 2]
