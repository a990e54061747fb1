"""What belongs to the process and not to one model."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tandem._error import Error, choose
from tandem.lib import _native

StrPath = str | os.PathLike[str]

_started_in: int | None = None
_log_level: str | None = None


@dataclass(frozen=True)
class Device:
    name: str
    plugin: str
    description: str
    kind: Literal["cpu", "gpu", "accelerator"]
    memory: Literal["host", "shared", "device"]
    only_when_named: bool


def is_forked() -> bool:
    """Whether this process is a copy of one that had used Tandem."""
    return _started_in not in (None, os.getpid())


def require_own_process() -> None:
    """A forked child has the state of its parent's threads and drivers, but not the threads."""
    global _started_in
    _started_in = _started_in or os.getpid()
    if _started_in != os.getpid():
        raise Error(
            "this process was forked from one that had used Tandem, whose threads and drivers do "
            "not survive that; start workers with multiprocessing.get_context('spawn')"
        )


def read_config(file: StrPath | None) -> _native.Config:
    return _native.Config() if file is None else _native.Config.load(Path(file))


def devices(config: StrPath | None = None) -> list[Device]:
    """Starts every plugin, with those that a config file adds, and lists their devices."""
    require_own_process()
    found = json.loads(_native.devices(read_config(config)))["devices"]
    return [Device(**entry) for entry in found]


def set_log_level(level: Literal["debug", "info", "warning", "error", "off"]) -> None:
    """Logs go to standard error, from "info" up by default."""
    global _log_level
    _native.set_log_level(choose("the log level", level, _native.LogLevel.__members__))
    _log_level = level


def log_less_by_default() -> None:
    if _log_level is None:
        set_log_level("warning")


def logs_info() -> bool:
    return _log_level in (None, "debug", "info")
