import io
import os
import signal
import sys
import time

import numpy as np
import pytest

import tandem


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(tandem._progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(tandem._progress, "PERIOD_SECONDS", 0.001)


def wait_for(text):
    deadline = time.monotonic() + 60
    while text not in sys.stderr.getvalue():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("stream", "level", "is_shown"),
    [
        (Terminal, "info", True),
        (Notebook, "info", True),
        (io.StringIO, "info", False),
        (Terminal, "warning", False),
    ],
)
def test_a_load_shows_progress_to_a_person(monkeypatch, stream, level, is_shown):
    monkeypatch.setattr(sys, "stderr", stream())
    tandem.set_log_level(level)
    try:
        tandem.load("googlenet", devices="cpu")
    finally:
        tandem.set_log_level("info")
    lines = sys.stderr.getvalue().split("\r")
    assert (lines[0].startswith("tandem: loading, ") and lines[-2].isspace()) == is_shown
    assert (lines != [""]) == is_shown


def test_quantising_counts_its_samples_until_ctrl_c(lenet, tmp_path, monkeypatch, request):
    # A shell starts a background job with this signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    class Samples(list):
        def __iter__(self):
            yield from self[:2]
            wait_for("quantising [##########          ] 2/4")
            os.kill(os.getpid(), signal.SIGINT)
            yield from self[2:]

    monkeypatch.setattr(sys, "stderr", Terminal())
    with pytest.raises(KeyboardInterrupt):
        tandem.quantize(lenet, Samples(np.ones((4, 1, 1, 28, 28), "f")), tmp_path / "int8.onnx")
    assert not list(tmp_path.iterdir())
    assert sys.stderr.getvalue().split("\r")[-2].isspace()
