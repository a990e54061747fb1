"""A short check of an installed wheel, for roots that have no pytest. It starts no program."""

import os
import platform
import tempfile

import numpy as np

import tandem
import tandem.litert
import tandem.onnxruntime

with tempfile.TemporaryDirectory(dir="/site") as cache:
    os.environ["TANDEM_CACHE_DIR"] = cache
    model = tandem.load("lenet5", devices="cpu")
    reference = tandem.load("lenet5", devices="reference")
    for picture in tandem.example_pictures():
        x = model.read_picture(picture)
        scores = model.submit(x).result()
        np.testing.assert_allclose(scores, reference(x), atol=1e-5)
        assert model.labels[scores.argmax()].lower().replace(" ", "-") == picture.stem

    # An exception must find its way out of the native code.
    try:
        tandem.load(b"not a model")
    except tandem.Error:
        print("The wheel works on", platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
    else:
        raise AssertionError("bytes that are no model were loaded")
