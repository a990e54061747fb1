"""ONNX Runtime's functions for the whole process."""

from typing import Final

from tandem._runtime import set_log_level

INTERFACE_VERSION = "1.32.0"
"""Of the ONNX Runtime whose behaviour this follows. Programs choose their calls by it."""

LOG_LEVELS: Final = ("debug", "info", "warning", "error", "off")


def get_version_string() -> str:
    return INTERFACE_VERSION


def get_build_info() -> str:
    import tandem

    return f"Tandem {tandem.__version__}, standing in for ONNX Runtime {INTERFACE_VERSION}"


def get_device() -> str:
    """Programs take "GPU" to mean CUDA."""
    return "CPU"


def print_debug_info() -> None:
    print(get_build_info())


def set_default_logger_severity(severity: int, /) -> None:
    if not 0 <= severity < len(LOG_LEVELS):
        raise RuntimeError(f"the severity must be from 0 to 4, but is {severity}")
    set_log_level(LOG_LEVELS[severity])


def without_effect(*arguments: object, **named: object) -> None:
    """Tandem has no telemetry, no CUDA libraries, and the same random numbers in every run."""
