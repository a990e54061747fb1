"""Programs from PyPI give the same answers on the stand-in as on ONNX Runtime.

They have an environment of their own, since Optimum needs an older `transformers` than the rest.
"""

import importlib.util

import numpy as np
import pytest
from programs import relative_error

from benchmarks.programs import PROGRAMS, SENTENCES, ask, start

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("optimum"), reason="it needs the requirements.txt beside it"
)
EXPECTED_TEXT = {"rapidocr": SENTENCES[0], "magika": "markdown shell", "silero-vad": "'end'"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_same_answer(name):
    replies = []
    for on_tandem in (False, True):
        with start(name, on_tandem) as process:
            replies.append(ask(process))
        assert process.returncode == 0
    expected, actual = replies
    assert (expected["module"], actual["module"]) == ("onnxruntime", "tandem.onnxruntime")
    assert EXPECTED_TEXT.get(name, "") in actual.get("text", "")
    assert actual.get("text") == expected.get("text")
    for key in expected.keys() - {"module", "seconds", "text"}:
        assert relative_error(np.array(actual[key]), np.array(expected[key])) < 1e-3
