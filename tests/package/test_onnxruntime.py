"""tandem.onnxruntime against the real package. Each scenario runs on both, and must end alike."""

import inspect
import json
import queue
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models import run_script, save_model, succeed
from onnx import helper

import tandem.onnxruntime

onnxruntime.disable_telemetry_events()

CPU = ["CPUExecutionProvider"]
A = np.arange(6, dtype=np.float32).reshape(2, 3) - 3
FEED = {"a": A, "i": np.array([1])}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """`w` is a weight that a run may replace."""
    nodes = [
        helper.make_node("Add", ["a", "w"], ["t"]),
        helper.make_node("Gather", ["t", "i"], ["y"]),
        helper.make_node("Relu", ["t"], ["z"]),
    ]
    inputs = {"a": ("f", ["n", 3]), "i": (np.int64, [None]), "w": ("f", [3])}
    outputs = {"y": ("f", ["p", 3]), "z": ("f", ["n", 3])}
    path = tmp_path_factory.mktemp("stand-in") / "model.onnx"
    model = onnx.load(save_model(path, nodes, inputs, outputs, {"w": np.ones(3, "f")}))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "Zoë's"
    model.graph.doc_string, model.model_version = "adds", -7
    helper.set_model_props(model, {"character": "一\n二", "empty": ""})
    onnx.save(model, path)
    return path


def plain(value):
    match value:
        case np.ndarray():
            return value.dtype.name, value.shape, value.tolist()
        case list() | tuple():
            return type(value).__name__, [plain(item) for item in value]
        case dict():
            return {key: plain(item) for key, item in value.items()}
    match type(value).__name__:
        case "NodeArg":
            return value.name, value.type, value.shape
        case "ExecutionMode" | "ExecutionOrder" | "GraphOptimizationLevel":
            return value.name, int(value)
        case "OrtValue":
            return "OrtValue", plain(value.numpy())
    return value


def outcome(scenario, *arguments):
    try:
        return plain(scenario(*arguments))
    except Exception as error:
        return "raises", type(error).__name__, isinstance(error, RuntimeError)


def public(thing):
    return {name: getattr(thing, name) for name in dir(thing) if not name.startswith("_")}


def settings(thing):
    return {name: value for name, value in public(thing).items() if not callable(value)}


def made(kind, *calls, **attributes):
    thing = kind()
    for method, *arguments in calls:
        getattr(thing, method)(*arguments)
    for name, value in attributes.items():
        setattr(thing, name, value)
    return thing


def bound(session, *calls):
    inputs = [("bind_cpu_input", *item) for item in FEED.items()]
    binding = made(session.io_binding, *inputs, *calls)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu(), binding.get_outputs()


def bound_by_address(ort, session):
    source, result = A.copy(), np.zeros((2, 3), "f")
    binding = session.io_binding()
    binding.bind_input("a", "cpu", 0, np.float32, (2, 3), source.ctypes.data)
    binding.bind_ortvalue_input("i", ort.OrtValue.ortvalue_from_numpy(FEED["i"]))
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, [2, 3], result.ctypes.data)
    source *= 2
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return result, binding.get_outputs()[0].data_ptr() == result.ctypes.data


def called_back(session, names, feed):
    calls = queue.Queue()
    session.run_async(names, feed, lambda *call: calls.put((*call, threading.get_ident())), "data")
    results, data, error, thread = calls.get(timeout=60)
    return results, data, bool(error), thread == threading.get_ident()


def value(ort, array, *arguments):
    return ort.OrtValue.ortvalue_from_numpy(array, *arguments)


def described(tensor):
    facts = ["shape", "data_type", "element_type", "tensor_size_in_bytes", "device_name"]
    kinds = ["has_value", "is_tensor", "is_sparse_tensor", "is_tensor_sequence"]
    return [getattr(tensor, name)() for name in facts + kinds]


def updated(ort, content):
    array = np.zeros((2, 3), "f")
    value(ort, array).update_inplace(content)
    return array


def with_options(ort, session, *calls, **attributes):
    options = made(ort.SessionOptions, *calls, **attributes)
    return ort.InferenceSession(session._model_path, options, CPU)


# Each takes the module and a session.
SCENARIOS = {
    "ports": lambda o, s: (s.get_inputs(), s.get_outputs(), s.get_overridable_initializers()),
    "metadata": lambda o, s: public(s.get_modelmeta()),
    "providers": lambda o, s: (s.get_providers(), s.get_provider_options(), o.get_device()),
    "no profile": lambda o, s: (s.end_profiling(), s.get_profiling_start_time_ns()),
    "all outputs": lambda o, s: (s.run(None, FEED), s.run([], FEED)),
    "chosen outputs": lambda o, s: s.run(output_names=("z", "y", "z"), input_feed=FEED),
    "lists": lambda o, s: s.run(None, {"a": list(A.astype("d")), "i": [0.5]}),
    "a ragged list": lambda o, s: s.run(None, FEED | {"a": [[1], [1, 2]]}),
    "a strided array": lambda o, s: s.run(None, FEED | {"a": A[::-1]}),
    "a replaced weight": lambda o, s: (s.run(None, FEED | {"w": A[0]}), s.run(None, FEED)),
    "a missing input": lambda o, s: s.run(None, {"a": A}),
    "an unknown input": lambda o, s: s.run(None, FEED | {"q": A}),
    "an unknown input of None": lambda o, s: s.run(None, FEED | {"q": None}),
    "an unknown output": lambda o, s: s.run(["t"], FEED),
    "one string as outputs": lambda o, s: s.run("z", FEED),
    "a wrong type": lambda o, s: s.run(None, FEED | {"a": A.astype("d")}),
    "a wrong rank": lambda o, s: s.run(None, FEED | {"a": A[0]}),
    "a wrong size": lambda o, s: s.run(None, FEED | {"a": A[:, :2]}),
    "a wrong index": lambda o, s: s.run(None, FEED | {"i": [9]}),
    "run options": lambda o, s: s.run(None, FEED, made(o.RunOptions, logid="run")),
    "a wrong size with options": lambda o, s: s.run(None, FEED | {"a": A.T}, o.RunOptions()),
    "terminate": lambda o, s: s.run(None, FEED, made(o.RunOptions, terminate=True)),
    "async": lambda o, s: called_back(s, ["z"], FEED),
    "async failure": lambda o, s: called_back(s, None, FEED | {"i": np.array([9])}),
    "async missing input": lambda o, s: called_back(s, None, {"a": A}),
    "values in run": lambda o, s: s.run(None, FEED | {"a": value(o, A)}),
    "values": lambda o, s: s.run_with_ort_values(None, {k: value(o, v) for k, v in FEED.items()}),
    "binding": lambda o, s: bound(s, *[("bind_output", name) for name in "zyz"]),
    "binding by address": bound_by_address,
    "binding no output": lambda o, s: bound(s, ("bind_output", "z"), ["clear_binding_outputs"]),
    "binding no input": lambda o, s: bound(s, ("bind_output", "z"), ["clear_binding_inputs"]),
    "binding an unknown input": lambda o, s: bound(s, ("bind_cpu_input", "q", A)),
    "binding an unknown output": lambda o, s: bound(s, ("bind_output", "q")),
    "binding a value": lambda o, s: bound(s, ("bind_ortvalue_output", "z", value(o, A * 0))),
    "binding a short value": lambda o, s: bound(s, ("bind_ortvalue_output", "y", value(o, A * 0))),
    "binding no shape": lambda o, s: bound(s, ("bind_output", "z", "cpu", 0, None, None, 8)),
    "a value": lambda o, s: [described(value(o, A.astype(kind))) for kind in "fdeb?BhHiIlL"],
    "a blank value": lambda o, s: described(o.OrtValue.ortvalue_from_shape_and_type([2], np.int8)),
    "a value's memory": lambda o, s: np.shares_memory(np.asarray(value(o, A)), A),
    "a value through DLPack": lambda o, s: (np.from_dlpack(value(o, A)), o.OrtValue.from_dlpack(A)),
    "a value on CUDA": lambda o, s: value(o, A, "cuda"),
    "a value of a list": lambda o, s: value(o, [1]),
    "an update": lambda o, s: (updated(o, A), updated(o, A.T), updated(o, value(o, A))),
    "a short update": lambda o, s: updated(o, A[0]),
    "defaults": lambda o, s: [settings(o.SessionOptions()), settings(o.RunOptions())],
    "an unknown option": lambda o, s: made(o.SessionOptions, colour=1),
    "an unknown run option": lambda o, s: made(o.RunOptions, colour=1),
    "a missing entry": lambda o, s: o.SessionOptions().get_session_config_entry("a"),
    "a number as entry": lambda o, s: o.RunOptions().add_run_config_entry("a", 1),
    "an entry": lambda o, s: (
        with_options(o, s, ("add_session_config_entry", "session.intra_op.allow_spinning", "0"))
        .get_session_options()
        .get_session_config_entry("session.intra_op.allow_spinning")
    ),
    "idle options": lambda o, s: with_options(
        o,
        s,
        enable_cpu_mem_arena=False,
        execution_mode=o.ExecutionMode.ORT_PARALLEL,
        intra_op_num_threads=-1,
        use_deterministic_compute=True,
    ).run(None, FEED),
    "a size by name": lambda o, s: with_options(
        o, s, *[("add_free_dimension_override_by_name", name, 2) for name in "nk"]
    ).get_inputs(),
    "a size by denotation": lambda o, s: with_options(
        o, s, ("add_free_dimension_override_by_denotation", "data_batch", 5)
    ).run(None, FEED),
    "bytes": lambda o, s: o.InferenceSession(Path(s._model_path).read_bytes()).run(None, FEED),
    "a missing file": lambda o, s: o.InferenceSession("lenet5"),
    "a folder": lambda o, s: o.InferenceSession(Path(s._model_path).parent),
    "a damaged file": lambda o, s: o.InferenceSession(Path(s._model_path).read_bytes()[:60]),
    "no bytes": lambda o, s: o.InferenceSession(b""),
    "a number as model": lambda o, s: o.InferenceSession(3),
    "options of the CPU": lambda o, s: o.InferenceSession(
        s._model_path, None, CPU, [{"arena_extend_strategy": 1}], disabled_optimizers=["a"]
    ).get_provider_options(),
    "a wrong severity": lambda o, s: o.set_default_logger_severity(7),
}


@pytest.fixture(scope="module")
def sessions(file):
    return {ort: ort.InferenceSession(file, None, CPU) for ort in (tandem.onnxruntime, onnxruntime)}


@pytest.mark.parametrize("name", SCENARIOS)
def test_it_ends_as_in_onnx_runtime(sessions, name):
    actual, expected = (outcome(SCENARIOS[name], *pair) for pair in sessions.items())
    assert actual == expected
    assert "NameError" not in str(expected)


@pytest.mark.parametrize(
    ("shape", "arrays"), [(None, [A, A[0], A.T, A[0, 0, ...]]), ([], [A[0, 0, ...], A[0, :1]])]
)
def test_an_input_without_a_rank_or_a_scalar(tmp_path, shape, arrays):
    nodes = [helper.make_node("ReduceMax", ["x"], ["y"], keepdims=0)]
    model = save_model(tmp_path / "model.onnx", nodes, {"x": ("f", shape)}, {"y": ("f", [])})

    def scenario(ort):
        session = ort.InferenceSession(model, None, CPU)
        results = [session.run(["y"], {"x": array}) for array in arrays]
        return plain([session.get_inputs(), session.get_outputs(), results])

    assert scenario(tandem.onnxruntime) == scenario(onnxruntime)


def test_names_members_and_arguments_are_onnx_runtimes():
    for name in set(tandem.onnxruntime.__all__) - {"install"}:
        ours, theirs = getattr(tandem.onnxruntime, name), getattr(onnxruntime, name)
        if hasattr(theirs, "__members__"):
            assert ours.__members__ == {key: int(v) for key, v in theirs.__members__.items()}
    for name in ("InferenceSession", "IOBinding", "OrtValue"):
        for member, ours in public(getattr(tandem.onnxruntime, name)).items():
            if member != "tandem_model":
                theirs = getattr(getattr(onnxruntime, name), member)
                signatures = [inspect.signature(f).parameters.values() for f in (ours, theirs)]
                actual, expected = ([(p.name, p.default) for p in each] for each in signatures)
                assert actual == expected
    errors = [
        {
            name
            for name, kind in public(ort.capi.onnxruntime_pybind11_state).items()
            if is_error(kind)
        }
        for ort in (tandem.onnxruntime, onnxruntime)
    ]
    assert errors[0] >= errors[1] > {"Fail"}


def is_error(kind):
    return isinstance(kind, type) and issubclass(kind, Exception)


@pytest.mark.parametrize(
    "call",
    [
        ("add_initializer", "w", None),
        ("add_external_initializers", ["w"], [None]),
        ("register_custom_ops_library", "ops.so"),
        ("add_session_config_entry", "session.load_model_format", "ORT"),
    ],
)
def test_a_setting_that_is_not_followed_is_an_error(call):
    with pytest.raises(tandem.onnxruntime.capi._pybind_state.NotImplemented, match="not support"):
        made(tandem.onnxruntime.SessionOptions, call)


def test_a_missing_operator_is_named(file):
    with pytest.raises(tandem.onnxruntime.capi._pybind_state.NotImplemented, match="Relx"):
        tandem.onnxruntime.InferenceSession(file.read_bytes().replace(b"Relu", b"Relx"))


def test_a_model_with_an_external_constant_is_not_copied(tmp_path):
    value = onnx.numpy_helper.from_array(A, "value")
    node = helper.make_node("Constant", [], ["y"], value=value)
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, A.shape)
    onnx.save(
        helper.make_model(helper.make_graph([node], "g", [], [output])),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        size_threshold=0,
        convert_attribute=True,
    )
    ort = tandem.onnxruntime
    options = made(ort.SessionOptions, optimized_model_filepath=str(tmp_path / "o.onnx"))
    with pytest.raises(ort.capi._pybind_state.NotImplemented, match="external"):
        ort.InferenceSession(tmp_path / "m.onnx", options, CPU)


def test_the_files_that_options_ask_for_are_written(file, tmp_path):
    ort = tandem.onnxruntime
    names = {"profile_file_prefix": tmp_path / "p", "optimized_model_filepath": tmp_path / "o.onnx"}
    options = made(
        ort.SessionOptions, enable_profiling=True, **{k: str(v) for k, v in names.items()}
    )
    session = ort.InferenceSession(file, options, CPU)
    results = session.run(None, FEED)
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events] == ["session_initialization", "model_run"]
    assert plain(onnxruntime.InferenceSession(tmp_path / "o.onnx").run(None, FEED)) == plain(
        results
    )


def devices_of(session):
    return {layer.device.partition(":")[0] for layer in session.tandem_model.plan.layers}


def test_providers_choose_the_devices(file, tmp_path, monkeypatch):
    ort = tandem.onnxruntime
    session = ort.InferenceSession(file, providers=CPU)
    assert ort.get_available_providers() == ["TandemExecutionProvider", *CPU]
    session.set_providers([("TandemExecutionProvider", {"devices": "reference"})])
    assert devices_of(session) == {"reference"}
    assert session.get_providers() == ["TandemExecutionProvider", *CPU]
    with pytest.raises(ort.capi._pybind_state.InvalidArgument, match="no option 'colour'"):
        session.set_providers(["TandemExecutionProvider"], [{"colour": "red"}])
    with pytest.raises(ValueError, match="not the name of an execution provider"):
        session.set_providers(["cuda"])
    if len(tandem.get_available_providers()) == 1:
        with pytest.warns(UserWarning, match="no GPU for CUDAExecutionProvider") as caught:
            session.set_providers([("CUDAExecutionProvider", {"device_id": 0}), *CPU])
        assert (session.get_providers(), caught[0].filename) == (CPU, __file__)

    (tmp_path / "a.toml").write_text('version = 1\ndevices = ["reference"]')
    monkeypatch.setenv("TANDEM_STAND_IN_CONFIG", str(tmp_path / "a.toml"))
    session = ort.InferenceSession(file, providers=CPU)
    assert devices_of(session) == {"reference"}
    assert session.get_providers() == ["TandemExecutionProvider", *CPU]


def test_another_thread_terminates_a_run(slow_file):
    ort = tandem.onnxruntime
    session = ort.InferenceSession(
        slow_file, None, ["TandemExecutionProvider"], [{"devices": "reference"}]
    )
    options, feed = ort.RunOptions(), {"x0": np.eye(256, dtype="f")}

    def terminate():
        while not options._running:
            time.sleep(0.001)
        options.terminate = True

    threading.Thread(target=terminate, daemon=True).start()
    with pytest.raises(ort.capi._pybind_state.Fail, match="terminate"):
        session.run(None, feed, options)
    options.terminate = False
    assert session.run(None, feed, options)[0].trace() == 256


UNCHANGED_PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
assert importlib.util.find_spec("onnxruntime")
import numpy, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.quantization import quantize_dynamic  # From the real package.

def total(session=None):
    session = session or onnxruntime.InferenceSession(sys.argv[1])
    try:
        session.run(["q"], {"a": [[1, 2, 3]], "i": [0]})
    except InvalidArgument:
        (z,) = session.run(["z"], {"a": [[1, 2, 3]], "i": [0]})
        return type(session).__module__[:6], z.sum()

def inherited():
    return total(parents)

if __name__ == "__main__":
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert importlib.metadata.distribution("onnxruntime").metadata["Summary"].endswith("Tandem")
    parents = onnxruntime.InferenceSession(sys.argv[1])
    print(*total(parents))
    for method, task in [("spawn", total), ("fork", total), ("fork", inherited)]:
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.apply(task))
    child = "import onnxruntime; print(onnxruntime.__name__)"
    print(subprocess.check_output([sys.executable, "-c", child], text=True))
"""


def test_an_unchanged_program_and_its_children(file, tmp_path):
    (tmp_path / "program.py").write_text(UNCHANGED_PROGRAM)
    printed = succeed(sys.executable, "-m", "tandem.onnxruntime", tmp_path / "program.py", file)
    assert printed.split() == ["tandem", "9.0"] * 4 + ["tandem.onnxruntime"]


def test_install():
    script = """if True:
        import tandem
        tandem.onnxruntime.install()
        import onnxruntime
        tandem.onnxruntime.install()
        print(onnxruntime is tandem.onnxruntime)"""
    assert run_script(script).split() == ["True"]
    with pytest.raises(tandem.Error, match="onnxruntime is imported already"):
        tandem.onnxruntime.install()
    with pytest.raises(AssertionError, match=r"absent\.toml"):
        succeed(sys.executable, "-m", "tandem.onnxruntime", "--config", "absent.toml", "a.py")
