"""What exit, Ctrl-C and a cap on memory do to a script."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from models import one_layer, run_script, save_model
from onnx import helper

import tandem

START = """
import os, signal, sys, threading, time
import numpy as np
import tandem
file = sys.argv[1]
x = np.eye(256, dtype="f")
"""


def script(text):
    return START + textwrap.dedent(text)


@pytest.mark.parametrize(
    "call",
    [
        "model(x)",
        "slow(x)",
        "model.submit(x)",
        "slow.submit(x).result()",
        "tandem.load(file, devices='cpu')",
        "tandem.load('lenet5', devices='cpu,opencl')",
        "tandem.devices()",
        "lenet.read_picture(tandem.example_pictures()[0])",
    ],
)
def test_exit_while_daemon_threads_are_at_work(slow_file, tmp_path, monkeypatch, call):
    monkeypatch.setenv("TANDEM_CACHE_DIR", str(tmp_path))
    text = script(f"""
        model, slow = (tandem.load(file, devices=name) for name in ("cpu", "reference"))
        lenet = tandem.load("lenet5", devices="cpu")
        tandem.set_log_level("error")
        def work():
            while True:
                {call}
        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
        print("the end")
        sys.exit(7)""")
    command = [sys.executable, "-c", text, slow_file]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stdout) == (7, "the end\n"), result.stderr


def test_submit_works_after_the_main_thread_has_ended(slow_file):
    text = """if True:
        import atexit, sys, threading, numpy
        def submit():
            import tandem
            return tandem.load(sys.argv[1], devices="cpu").submit(numpy.eye(256, dtype="f"))
        def work():
            threading.main_thread().join()
            print(submit().result().sum())
            submit().add_done_callback(lambda done: print(done.result().sum()))
        atexit.register(lambda: print(submit().result().sum()))
        threading.Thread(target=work).start()"""
    assert run_script(text, slow_file) == "256.0\n" * 3


def test_requests_finish_before_the_scripts_exit_handlers(slow_file):
    text = script("""
        import atexit
        model = tandem.load(file, devices="reference")
        atexit.register(print, "closed")
        model.submit(x).add_done_callback(lambda done: print(done.result().sum()))""")
    assert run_script(text, slow_file) == "256.0\nclosed\n"


@pytest.mark.parametrize(
    "call",
    [
        "tandem.load(endless, shapes={'x0': [4096, 4096]}, config=config)",
        "tandem.load(endless, devices='cpu')(np.zeros((4096, 4096), 'f'))",
        "tandem.load(endless, devices='reference')(np.zeros((4096, 4096), 'f'))",
    ],
    ids=["load", "new shape", "run"],
)
def test_ctrl_c_ends_a_call_that_would_take_hours(slow_file, tmp_path, call):
    nodes = [helper.make_node("MatMul", [f"x{i}", "x0"], [f"x{i + 1}"]) for i in range(2000)]
    port = (np.float32, ["side", "side"])
    endless = save_model(tmp_path / "endless.onnx", nodes, {"x0": port}, {"x2000": port})
    config = tmp_path / "config.toml"
    config.write_text('version = 1\ndevices = ["cpu", "opencl"]\nplanning_seconds = 100000\n')
    text = script(f"""
        endless, config = sys.argv[2:]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        signal.alarm(120)
        try:
            {call}
        except KeyboardInterrupt:
            print(tandem.load(file, devices="cpu")(x).sum())""")
    assert run_script(text, slow_file, endless, config) == "256.0\n"


@pytest.mark.parametrize("op", ["MaxPool", "Conv"])
@pytest.mark.parametrize("is_reduced", [False, True], ids=["output", "inner value"])
def test_a_model_past_the_cap_on_memory_is_refused_untouched(tmp_path, op, is_reduced):
    shape = [1, 4, 16000, 16000]
    weights = {"w": np.ones((4, 4, 3, 3), np.float32)} if op == "Conv" else {}
    nodes = [helper.make_node(op, ["x", *weights], ["y"], kernel_shape=[3, 3], pads=[1] * 4)]
    outputs = {"y": (np.float32, shape)}
    if is_reduced:
        nodes.append(helper.make_node("GlobalMaxPool", ["y"], ["z"]))
        outputs = {"z": (np.float32, [1, 4, 1, 1])}
    file = save_model(tmp_path / "huge.onnx", nodes, {"x": (np.float32, shape)}, outputs, weights)
    text = script("""
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (5_500_000_000, 5_500_000_000))
        try:
            tandem.load(file, devices="cpu", threads=1)
        except tandem.Error as error:
            peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
            print(peak.split()[1], error)""")
    peak_kib, message = run_script(text, file).split(maxsplit=1)
    assert "out of memory" in message
    assert int(peak_kib) < 300_000


def test_wrong_settings_fail_the_load_of_an_open_model(tmp_path):
    file = one_layer(tmp_path, "Neg", "float32", [1, "length"])
    with pytest.raises(tandem.Error, match="matches no layer"):
        tandem.load(file, pins={"*Conv*": "cpu"})
    with pytest.raises(tandem.Error, match=r"absent\.toml"):
        tandem.load(file, plan=tmp_path / "absent.toml")
    assert tandem.load(file, pins={"lay*": "cpu"})([[1, 2]]).tolist() == [[-1, -2]]
