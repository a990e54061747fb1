"""A model that a forked child can run too, as programs written for other runtimes expect.

Tandem's threads and drivers do not survive a fork, so such a child hands its runs to a new process.
"""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tandem._arrays import TensorInfo
from tandem._error import Error
from tandem._model import Model, load
from tandem._runtime import is_forked, log_less_by_default

Arrays = list[NDArray[Any]]
Ports = tuple[TensorInfo, ...]


def as_list(result: NDArray[Any] | tuple[NDArray[Any], ...]) -> Arrays:
    return list(result) if isinstance(result, tuple) else [result]


class _Local:
    def __init__(self, source: Path | bytes, keeps_state: bool, settings: dict[str, Any]) -> None:
        self.model = load(source, **settings)
        self._context = self.model.context(pairs={}) if keeps_state else None

    def ports(self) -> tuple[Ports, Ports]:
        return self.model.inputs, self.model.outputs

    def run(self, arrays: Sequence[NDArray[Any]], moves_on: bool) -> Arrays:
        if self._context is None:
            return as_list(self.model(*arrays))
        return as_list((self._context if moves_on else self._context.copy())(*arrays))

    def reset(self) -> None:
        if self._context is not None:
            self._context.reset()


def serve(descriptor: int) -> None:
    """Answers a `_Remote`, until that closes its end."""
    log_less_by_default()
    local = None
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                local = local or _Local(*arguments)
                answer = getattr(local, method)(*arguments) if method else None
            except Exception as error:
                answer = error
            connection.send(answer)


def _end(owner: int, process: subprocess.Popen[bytes]) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()


class _Remote:
    def __init__(self, source: Path | bytes, keeps_state: bool, settings: dict[str, Any]) -> None:
        self._connection, far_end = multiprocessing.Pipe()
        with far_end:
            process = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as r; r.serve({far_end.fileno()})"],
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # Ctrl-C is the program's to handle.
            )
        self._close = weakref.finalize(self, _end, os.getpid(), process)
        self._lock = threading.Lock()
        self._call("", source, keeps_state, settings)

    @property
    def is_open(self) -> bool:
        return self._close.alive

    def ports(self) -> tuple[Ports, Ports]:
        inputs, outputs = self._call("ports")
        return inputs, outputs

    def run(self, arrays: Sequence[NDArray[Any]], moves_on: bool) -> Arrays:
        return list(self._call("run", arrays, moves_on))

    def reset(self) -> None:
        self._call("reset")

    def _call(self, method: str, *arguments: object) -> Any:  # noqa: ANN401
        with self._lock:
            try:
                self._connection.send((method, arguments))
                answer = self._connection.recv()
            except BaseException as error:
                self._close()  # Or the next call would get the answer to this one.
                if isinstance(error, EOFError | OSError):
                    raise Error(
                        "the process that runs this forked one's model has ended"
                    ) from error
                raise
        if isinstance(answer, Exception):
            raise answer
        return answer


class Runner:
    """Takes and gives arrays in the order of the model's ports."""

    def __init__(self, source: Path | bytes, keeps_state: bool, settings: dict[str, Any]) -> None:
        self._recipe = (source, keeps_state, settings)
        self._keeps_state = keeps_state
        self._has_state = False
        self._backends: dict[int, _Local | _Remote] = {}  # By process.
        self.inputs, self.outputs = self._backend().ports()

    @property
    def model(self) -> Model:
        backend = self._backend()
        if isinstance(backend, _Remote):
            raise Error("this process was forked, so another one holds the model")
        return backend.model

    def run(self, arrays: Sequence[NDArray[Any]], moves_on: bool = True) -> Arrays:
        results = self._backend().run(arrays, moves_on)
        self._has_state |= self._keeps_state and moves_on
        return results

    def submit(self, arrays: Sequence[NDArray[Any]]) -> Future[Any]:
        """For a model without state. In a forked child, the future is done when this returns."""
        backend = self._backend()
        if isinstance(backend, _Local):
            return backend.model.submit(*arrays)
        future: Future[Any] = Future()
        future.set_result(tuple(backend.run(arrays, True)))
        return future

    def reset(self) -> None:
        self._has_state = False
        self._backend().reset()

    def _backend(self) -> _Local | _Remote:
        backend = self._backends.get(os.getpid())
        if backend is None or (isinstance(backend, _Remote) and not backend.is_open):
            if self._has_state:
                raise Error("the model's state is in another process; make an interpreter here")
            backend = (_Remote if is_forked() else _Local)(*self._recipe)
            self._backends[os.getpid()] = backend
        return backend
