"""The settings of a session and of a run. Most cannot change a result, and are only kept."""

import enum
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tandem._session import GraphOptimizationLevel
from tandem.onnxruntime import _errors

# Each with the values that ask for nothing. Tandem cannot follow any other.
UNFOLLOWED_ENTRIES = {
    "ep.context_enable": ("0",),
    "session.disable_cpu_ep_fallback": ("0",),
    "session.load_model_format": ("", "ONNX"),
    "session.model_external_initializers_file_folder_path": ("",),
    "session.save_model_format": ("", "ONNX"),
}


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(what: str) -> NoReturn:
    raise _errors.NotImplemented(f"Tandem does not support {what}")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry '{key}'")
    return entries[key]


def _add_entry(entries: dict[str, str], key: str, value: str) -> None:
    if not isinstance(key, str) or not isinstance(value, str):
        raise TypeError(f"an entry's key and value must be strings, but are {key!r} and {value!r}")
    if not key:
        raise RuntimeError("an entry's key must not be empty")
    entries[key] = value


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    # The others have no effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, repr=False)
    _providers: list[tuple[str, dict[str, str]]] = field(default_factory=list, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        if key in UNFOLLOWED_ENTRIES and value not in UNFOLLOWED_ENTRIES[key]:
            refuse(f"the session entry {key}={value}")
        _add_entry(self._entries, key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def add_provider(self, name: str, options: dict[str, str], /) -> None:
        self._providers.append((name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_initializer(self, name: str, value: object, /) -> None:
        refuse(f"add_initializer, which would replace '{name}'; put the weight in the model")

    def add_external_initializers(self, *arguments: object) -> None:
        refuse("add_external_initializers; give the model's path, with its data beside it")

    add_external_initializers_from_files_in_memory = add_external_initializers

    def register_custom_ops_library(self, file: str, /) -> None:
        refuse(f"ONNX Runtime's custom operators, such as those of {file}; they need a plugin")


class RunOptions:
    __slots__ = (
        "_entries",
        "_lock",
        "_running",
        "_terminate",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}
        self._lock = threading.RLock()
        self._running: set[Future[Any]] = set()
        self._terminate = False

    @property
    def terminate(self) -> bool:
        """Any thread may set it, to end the runs that have these options."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        with self._lock:
            self._terminate = value
            for future in list(self._running) if value else ():
                future.cancel()

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        _add_entry(self._entries, key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object, /) -> None:
        refuse("LoRA adapters; merge the adapter into the model")

    def _wait_for(self, future: Future[Any]) -> Any:  # noqa: ANN401
        try:
            with self._lock:
                self._running.add(future)
                if self._terminate:
                    future.cancel()
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.
            with self._lock:
                self._running.discard(future)
