"""Stands in for ONNX Runtime's inference API. `install` makes `import onnxruntime` give it."""

from importlib import import_module as _import_module

from tandem._runtime import StrPath as _StrPath
from tandem._session import GraphOptimizationLevel, NodeArg
from tandem._stand_ins import installing as _installing
from tandem.onnxruntime import _process
from tandem.onnxruntime._binding import IOBinding
from tandem.onnxruntime._file import ModelMetadata
from tandem.onnxruntime._inference import InferenceSession
from tandem.onnxruntime._options import ExecutionMode, ExecutionOrder, RunOptions, SessionOptions
from tandem.onnxruntime._process import (
    get_build_info,
    get_device,
    get_version_string,
    print_debug_info,
    set_default_logger_severity,
)
from tandem.onnxruntime._providers import get_all_providers, get_available_providers
from tandem.onnxruntime._values import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtMemoryInfo,
    OrtMemType,
    OrtValue,
    copy_tensors,
)

__version__ = _process.INTERFACE_VERSION

create_and_register_allocator = _process.without_effect
create_and_register_allocator_v2 = _process.without_effect
disable_telemetry_events = _process.without_effect
enable_telemetry_events = _process.without_effect
preload_dlls = _process.without_effect
set_default_logger_verbosity = _process.without_effect
set_global_thread_pool_sizes = _process.without_effect
set_seed = _process.without_effect


def install(config: _StrPath | None = None) -> None:
    """Makes `import onnxruntime` give this module, here and in child processes.

    Args:
        config: A TOML file for every session. Its `devices` override a program's providers.
    """
    _installing.install("onnxruntime", config)


__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

# Last, since it gives the names above again.
_import_module(f"{__name__}.capi")
