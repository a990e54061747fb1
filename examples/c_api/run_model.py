"""run_model.c through ctypes, to show how another language binds the C API.

Usage: python3 run_model.py MODEL [OPTION VALUE]...
"""

import ctypes
import math
import os
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p

FLOAT32 = 1
SHOWN = 5


class Array(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("size", c_size_t),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("type", c_int32),
        ("scale", c_float),
        ("zero_point", c_int32),
    )


library = ctypes.CDLL("libtandem_c.so.1")
# ctypes takes a result for an int, which would cut a pointer short.
library.tandem_runtime_create.restype = c_void_p
library.tandem_model_load.restype = c_void_p
library.tandem_model_run.restype = c_void_p
library.tandem_error_text.restype = c_char_p
library.tandem_model_input.restype = POINTER(Array)
library.tandem_result.restype = POINTER(Array)


def check(error: int | None) -> None:
    if error is not None:
        text = library.tandem_error_text(c_void_p(error))
        library.tandem_error_free(c_void_p(error))
        sys.exit(os.fsdecode(text))


def show(output: Array) -> None:
    count = min(SHOWN, output.size // ctypes.sizeof(c_float)) if output.type == FLOAT32 else 0
    values = ctypes.cast(output.data, POINTER(c_float))[:count]
    print(output.name.decode(), "[", *output.shape[: output.rank], "]", *map("{:g}".format, values))


def main(file: bytes, *words: bytes) -> None:
    runtime, model, results = c_void_p(), c_void_p(), c_void_p()
    options = (c_char_p * (len(words) + 1))(*words, None)
    check(library.tandem_runtime_create(options, byref(runtime)))
    check(library.tandem_model_load(runtime, file, None, byref(model)))

    port = library.tandem_model_input(model, c_size_t(0)).contents
    sizes = [1 if size < 0 else size for size in port.shape[: port.rank]]
    ramp = (c_float * math.prod(sizes))(*range(math.prod(sizes)))
    shape = (c_int64 * port.rank)(*sizes)
    given = Array(None, ctypes.addressof(ramp), ctypes.sizeof(ramp), shape, port.rank, FLOAT32)
    check(library.tandem_model_run(model, byref(given), c_size_t(1), byref(results)))

    index = 0
    while output := library.tandem_result(results, c_size_t(index)):
        show(output.contents)
        index += 1
    library.tandem_results_free(results)
    library.tandem_model_free(model)
    library.tandem_runtime_free(runtime)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*map(os.fsencode, sys.argv[1:]))
