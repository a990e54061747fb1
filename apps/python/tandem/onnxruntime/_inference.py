"""InferenceSession."""

import contextlib
import copy
import functools
import os
import re
import shutil
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tandem._arrays import TensorInfo, dense_array
from tandem._error import Error
from tandem._model import Model
from tandem._runtime import StrPath
from tandem._session import NodeArg, Provider, node_arg
from tandem._stand_ins.runner import Arrays, Runner, as_list
from tandem.onnxruntime import _errors
from tandem.onnxruntime._binding import IOBinding
from tandem.onnxruntime._file import ModelMetadata, has_external_data, read_outline
from tandem.onnxruntime._options import RunOptions, SessionOptions, refuse
from tandem.onnxruntime._profile import Profile
from tandem.onnxruntime._providers import place
from tandem.onnxruntime._values import OrtValue

Feed = Mapping[str, Any]

# Tandem has one class of errors, so their texts tell them apart.
LACKS_SUPPORT = re.compile(r"unsupported operators|not supported|supported type")
WRONG_INDEX = re.compile(r"\bindex\b")


@functools.cache
def _background(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix=f"tandem-{process}")


def _array_for(port: TensorInfo, value: Any) -> NDArray[Any]:  # noqa: ANN401
    try:
        # ONNX Runtime converts whatever a list holds.
        array = dense_array(np.array(value, port.dtype) if isinstance(value, list) else value, port)
    except Error as error:
        raise _errors.InvalidArgument(str(error)) from error
    except (ValueError, OverflowError) as error:
        raise RuntimeError(f"input '{port.name}' is no array of {port.dtype}: {error}") from error
    # Nor does it check the shape of a scalar, for which programs often give a list of one.
    return array.reshape(()) if not port.shape and array.size == 1 else array


def _fits(port: TensorInfo, array: NDArray[Any]) -> bool:
    return len(port.shape) == array.ndim and all(
        size == wanted or not isinstance(wanted, int)
        for size, wanted in zip(array.shape, port.shape, strict=True)
    )


def _save_copy(source: Path | bytes, file: str) -> None:
    """Tandem optimises while it loads, so the model itself is the one to load next time."""
    if file.endswith(".ort") or has_external_data(source):
        refuse(f"optimized_model_filepath ({file}) in the ORT format or with external data")
    try:
        if isinstance(source, bytes):
            Path(file).write_bytes(source)
        else:
            with contextlib.suppress(shutil.SameFileError):
                shutil.copyfile(source, file)
    except OSError as error:
        raise _errors.Fail(f"{file} cannot be written: {error.strerror}") from error


class InferenceSession:
    """Takes the place of onnxruntime.InferenceSession.

    Programs read `_model_path`, `_inputs_meta` and the like, so those have ONNX Runtime's names.
    """

    def __init__(
        self,
        path_or_bytes: StrPath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: object,  # Such as disabled_optimizers. None changes a result.
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be Tandem's SessionOptions, not {sess_options!r}")
        model = path_or_bytes
        self._model_bytes = model if isinstance(model, bytes) else None
        self._model_path = None if isinstance(model, bytes) else os.fspath(model)
        self._source = model if isinstance(model, bytes) else Path(model).absolute()
        options = self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = self._profile.start_ns if self._profile else 0
        self._outline = read_outline(self._source)
        self._input_names = {port.name for port in self._outline.inputs}
        self._rankless = [port.name for port in self._outline.inputs if not port.has_rank]
        self._output_places = {port.name: i for i, port in enumerate(self._outline.outputs)}
        self._place(providers, provider_options)
        if options.optimized_model_filepath:
            _save_copy(self._source, os.fspath(options.optimized_model_filepath))
        if self._profile:
            self._profile.record("session_initialization", self._profile.start_ns)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> Arrays:
        return self._run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[Arrays, Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls back with the results, `user_data`, and an error's text or ""."""
        feed = dict(input_feed)
        self._require_inputs(feed)

        def work() -> None:
            try:
                results, failure = self._run(output_names, feed, run_options), ""
            except Exception as error:
                results, failure = [], str(error)
            try:
                callback(results, user_data, failure)
            except Exception:
                traceback.print_exc()  # The executor would hide it.

        _background(os.getpid()).submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the binding belongs to another session")
        iobinding._run(run_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [weight.node_arg() for weight in self._outline.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return self._outline.metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
    ) -> None:
        self._place(providers, provider_options)

    def disable_fallback(self) -> None:
        """Has no effect. A device that fails is an error, unless a config file says otherwise."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        profile, self._profile = self._profile, None
        return profile.save() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    @property
    def tandem_model(self) -> Model:
        """For its plan, and for Tandem's tools."""
        if self._runner is None:
            raise Error(
                f"the file gives '{self._rankless[0]}' no rank, so each run chooses a model"
            )
        return self._runner.model

    def _fixed_dimensions(self) -> dict[str, int]:
        options = self._sess_options
        sizes: dict[str, int | None] = {}
        for port in self._outline.inputs:
            for axis, denotation in zip(port.shape, port.denotations, strict=True):
                size = options._sizes_by_denotation.get(denotation.lower())
                if isinstance(axis, str):
                    sizes[axis] = options._sizes_by_name.get(axis, sizes.get(axis, size))
                elif size is not None and axis != size:
                    refuse(f"the size {size} for {denotation} of '{port.name}', which has no name")
        return {name: size for name, size in sizes.items() if size is not None}

    def _place(
        self, providers: Sequence[Provider] | None, options: Sequence[dict[Any, Any]] | None
    ) -> None:
        placement = place(providers or self._sess_options._providers, options)
        settings = {"dimensions": self._fixed_dimensions(), **placement.settings}
        if self._sess_options.intra_op_num_threads > 0:
            settings["threads"] = self._sess_options.intra_op_num_threads
        if self._sess_options.use_deterministic_compute:
            settings["goal"] = "listed"  # Timing could choose other devices next time.
        self._runner = None if self._rankless else self._load(settings)
        self._settings = settings
        self._other_runners: dict[tuple[object, ...], Runner] = {}
        self._provider_options, self._providers = placement.providers, list(placement.providers)
        if self._runner:
            self._inputs_meta = [node_arg(port) for port in self._runner.inputs]
            self._outputs_meta = [node_arg(port) for port in self._runner.outputs]
        else:
            self._inputs_meta = [port.node_arg() for port in self._outline.inputs]
            self._outputs_meta = [port.node_arg() for port in self._outline.outputs]

    def _load(self, settings: dict[str, Any]) -> Runner:
        try:
            return Runner(self._source, False, settings)
        except Error as error:
            kind = _errors.NotImplemented if LACKS_SUPPORT.search(str(error)) else _errors.Fail
            raise kind(str(error)) from error

    def _require_inputs(self, feed: Feed) -> None:
        if missing := [port.name for port in self._inputs_meta if port.name not in feed]:
            raise ValueError(f"the inputs {missing} are missing; the feed has {list(feed)}")

    def _runner_for(self, feed: Feed) -> Runner:
        """There is one for each set of replaced weights, and of ranks that the file omits."""
        if self._runner and feed.keys() == self._input_names:
            return self._runner
        self._require_inputs(feed)
        extra = {name for name in feed if feed[name] is not None} - self._input_names
        for name in extra - {weight.name for weight in self._outline.overridable}:
            raise _errors.InvalidArgument(f"the model has no input '{name}'")
        if self._runner and not extra:
            return self._runner
        shapes = {name: np.asarray(feed[name]).shape for name in self._rankless}
        key = (*sorted(extra), *map(len, shapes.values()))
        if key not in self._other_runners:
            changes = {"inputs": sorted(extra), "shapes": shapes}
            self._other_runners[key] = self._load(self._settings | changes)
        return self._other_runners[key]

    def _run(self, names: Sequence[str] | None, feed: Feed, options: RunOptions | None) -> Arrays:
        started = time.time_ns()
        runner = self._runner_for(feed)
        if isinstance(names, str) and names:
            raise TypeError(f"output_names must be a list, but is the string '{names}'")
        for name in names or ():
            if name not in self._output_places:
                raise _errors.InvalidArgument(f"the model has no output '{name}'")
        arrays = [_array_for(port, feed[port.name]) for port in runner.inputs]
        try:
            if options is None:
                results = runner.run(arrays)
            elif options.terminate:
                raise CancelledError
            else:
                results = as_list(options._wait_for(runner.submit(arrays)))
        except CancelledError:
            raise _errors.Fail("the run has ended, since `terminate` is set") from None
        except Error as error:
            is_valid = all(map(_fits, runner.inputs, arrays)) and not WRONG_INDEX.search(str(error))
            raise (_errors.Fail if is_valid else _errors.InvalidArgument)(str(error)) from error
        if profile := self._profile:
            profile.record("model_run", started)
        return [results[self._output_places[name]] for name in names] if names else results
