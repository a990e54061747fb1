"""The file that `enable_profiling` asks for, with the time of the load and of each run."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        moment = time.strftime("%Y-%m-%d_%H-%M-%S")
        self._file = f"{prefix}_{moment}_{self.start_ns // 10**6 % 1000:03}.json"
        self._events: list[dict[str, Any]] = []

    def record(self, name: str, since_ns: int) -> None:
        """In the trace format of Chrome and Perfetto, which counts microseconds."""
        self._events.append(
            {
                "cat": "Session",
                "name": name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "ts": (since_ns - self.start_ns) // 1000,
                "dur": (time.time_ns() - since_ns) // 1000,
                "args": {},
            }
        )

    def save(self) -> str:
        Path(self._file).write_text(json.dumps(self._events))
        return self._file
