"""From ONNX Runtime's execution providers to Tandem's devices."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tandem._runtime import is_forked, read_config
from tandem._session import CPU_PROVIDER, Provider, accelerators
from tandem._stand_ins.installing import config_file
from tandem.onnxruntime import _errors

TANDEM_PROVIDER = "TandemExecutionProvider"
TANDEM_OPTIONS = ("config", "devices", "goal", "plan", "precision")
PROVIDERS_ON_THE_CPU = [
    CPU_PROVIDER,
    *(f"{name}ExecutionProvider" for name in ("ACL", "ArmNN", "Azure", "Dnnl", "Xnnpack")),
]

_accelerators = functools.cache(accelerators)


def get_available_providers() -> list[str]:
    """CUDA is never among them, since a program would then hand over addresses on its GPU."""
    return [TANDEM_PROVIDER, CPU_PROVIDER]


def get_all_providers() -> list[str]:
    """Those that a session takes, as far as programs commonly name them."""
    gpus = ("Tensorrt", "CUDA", "MIGraphX", "ROCM", "OpenVINO", "CoreML", "Dml", "WebGpu")
    names = [f"{name}ExecutionProvider" for name in gpus]
    return [TANDEM_PROVIDER, *names, *reversed(PROVIDERS_ON_THE_CPU)]


@dataclass(frozen=True)
class Placement:
    settings: dict[str, Any]
    """For `tandem.load`."""
    providers: dict[str, dict[str, str]]
    """What the session reports, with their options."""


def _with_options(
    providers: Sequence[Provider], options: Sequence[dict[Any, Any]] | None
) -> dict[str, dict[str, str]]:
    entries: Sequence[Any] = [providers] if isinstance(providers, str) else providers
    if options is not None and entries:
        if len(options) != len(entries):
            raise ValueError(f"{len(entries)} provider(s) came with options for {len(options)}")
        entries = list(zip(entries, options, strict=True))
    found: dict[str, dict[str, str]] = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), dict(given)):
                found.setdefault(name, {str(key): str(value) for key, value in given.items()})
            case _:
                raise ValueError(f"a provider is a name, or a name and a dict, but is {entry!r}")
    return found


def _gpus_for(provider: str, options: dict[str, str]) -> list[str]:
    if not provider.endswith("ExecutionProvider"):
        raise ValueError(f"'{provider}' is not the name of an execution provider")
    if is_forked() and not _accelerators.cache_info().currsize:
        reason = "cannot look for a GPU in a forked process"
    elif not _accelerators():
        reason = "found no GPU"
    else:
        number = options.get("device_id")
        chosen = [name for name in _accelerators() if not number or name.endswith(f":{number}")]
        if not chosen:
            known = ", ".join(_accelerators())
            raise _errors.InvalidArgument(f"{provider} asks for GPU {number}; there are {known}")
        return chosen
    warnings.warn(f"Tandem {reason} for {provider}, and goes on without", stacklevel=5)
    return []


def place(providers: Sequence[Provider], options: Sequence[dict[Any, Any]] | None) -> Placement:
    requested = _with_options(providers, options)
    own = requested.get(TANDEM_PROVIDER, {})
    for key in own.keys() - set(TANDEM_OPTIONS):
        known = ", ".join(TANDEM_OPTIONS)
        raise _errors.InvalidArgument(f"{TANDEM_PROVIDER} has no option '{key}'; it has {known}")
    settings: dict[str, Any] = {"config": config_file(), **own}
    # The user's config overrides a program, which seldom lets its providers be chosen.
    is_chosen = TANDEM_PROVIDER in requested or read_config(config_file()).devices
    reported = {TANDEM_PROVIDER: own} if is_chosen else {}
    if requested and not is_chosen:
        gpus: list[str] = []
        for name, given in requested.items():
            gpus += [] if name in PROVIDERS_ON_THE_CPU else _gpus_for(name, given)
        settings["devices"] = list(dict.fromkeys([*gpus, "cpu", "reference"]))
        reported = {TANDEM_PROVIDER: {}} if gpus else {}
    return Placement(settings, reported | {CPU_PROVIDER: {}})
