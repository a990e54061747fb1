"""A line that shows, in a terminal or a notebook, that long work goes on."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from typing import TYPE_CHECKING, TextIO

from tandem._runtime import logs_info

if TYPE_CHECKING:
    from typing_extensions import Self

DELAY_SECONDS = 1.0
PERIOD_SECONDS = 0.25
BAR_WIDTH = 20


def _is_watched(stream: TextIO | None) -> bool:
    if type(stream).__module__.startswith("ipykernel"):
        return True
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, ValueError):  # A program's own stream, or a closed one.
        return False


class Progress:
    """Appears on standard error once the work has taken a second, and is erased at its end."""

    def __init__(self, task: str, total: int | None = None) -> None:
        self.done: int | None = None
        self._task, self._total = task, total
        self._stream = sys.stderr
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._show, name="tandem-progress", daemon=True)

    def __enter__(self) -> Self:
        # Lines from several threads would overwrite each other.
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and logs_info() and _is_watched(self._stream):
            with contextlib.suppress(RuntimeError):  # No thread starts while Python exits.
                self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def _line(self, seconds: float) -> str:
        count = "" if self.done is None else f" {self.done}"
        if self.done is not None and self._total:
            filled = "#" * min(BAR_WIDTH, BAR_WIDTH * self.done // self._total)
            count = f" [{filled:{BAR_WIDTH}}] {self.done}/{self._total}"
        return f"tandem: {self._task}{count}, {seconds:.0f} s"

    def _show(self) -> None:
        """The cursor stays at the start of the line, so that a line of the log replaces it."""
        start, width = time.monotonic(), 0
        while not self._ended.wait(PERIOD_SECONDS if width else DELAY_SECONDS):
            line = self._line(time.monotonic() - start)
            width = max(width, len(line))
            print(line.ljust(width), end="\r", file=self._stream, flush=True)
        if width:
            print(" " * width, end="\r", file=self._stream, flush=True)
