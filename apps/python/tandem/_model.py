"""Loading, running and pickling a model."""

import functools
import json
import operator
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tandem._arrays import TensorInfo, arrange, as_array, read_ports, unpack
from tandem._context import Context, count_of
from tandem._description import Description
from tandem._error import Error, choose
from tandem._frames import FrameMapping, Frames
from tandem._pictures import for_each_channel
from tandem._plan import Plan, read_plan
from tandem._progress import Progress
from tandem._runtime import StrPath, require_own_process
from tandem._waiters import waiters
from tandem.lib import _native

# Format 2 adds the fields of Description that have defaults.
PICKLE_VERSION = 2


class Model:
    """A network compiled for its devices, from `tandem.load`. Any number of threads may run it."""

    __module__ = "tandem"

    def __init__(self, description: Description, identity: str, digest: str | None = None) -> None:
        self._description = description
        self._identity = identity
        self._digest = digest
        self._stamp: tuple[int, int] | None = None
        self._loading = threading.Lock()
        self._native: _native.LoadedModel | None = None
        _alive[identity] = self

    def __call__(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:  # noqa: ANN401
        """Returns a new array, or a tuple of them if the model has several outputs."""
        return unpack(self._loaded().run(arrange(self.inputs, arrays, named)))

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """The same, with inputs and outputs by name."""
        tensors = self._loaded().run(arrange(self.inputs, (), inputs))
        return {port.name: as_array(t) for port, t in zip(self.outputs, tensors, strict=True)}

    def submit(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Future[Any]:
        """Calls the model in the background, and blocks while the devices have enough to do.

        The arrays are not copied, so they must not change until the future is done.
        """
        pending = _native.Pending(self._loaded(), arrange(self.inputs, arrays, named))
        future: Future[Any] = Future()
        # Weakly, or a finished future would keep its inputs alive.
        future.add_done_callback(functools.partial(_stop, weakref.ref(pending)))
        waiters.start(functools.partial(_deliver, pending, future))
        return future

    def context(
        self,
        *,
        pairs: Mapping[str, str] | None = None,
        capacity: int | None = None,
        token_device: str | None = None,
    ) -> Context:
        """For one stream of calls, which hand their state on. A call of the model keeps none.

        Args:
            pairs: For each input that the context fills, the output whose last value it gets. By
                default they are paired by the names that exporters usually give them.
            capacity: A call that would make the context's `length` greater than this fails.
            token_device: The device for single tokens. By default they get a plan of their own.
        """
        native = _native.Context(
            self._loaded(),
            None if pairs is None else dict(pairs),
            None if capacity is None else count_of("capacity", capacity),
            token_device or "",
        )
        return Context(native, self.inputs, self.outputs)

    @functools.cached_property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return read_ports(json.loads(self._loaded().ports())["inputs"])

    @functools.cached_property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return read_ports(json.loads(self._loaded().ports())["outputs"])

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes, where a built-in network or a TFLite file comes with them."""
        return tuple(self._loaded().labels())

    @functools.cached_property
    def frame_mapping(self) -> FrameMapping | None:
        """Where the model's picture lies in a frame, if it was loaded with `frames`."""
        mapping = self._loaded().frame_mapping()
        return None if mapping is None else FrameMapping(*mapping.numbers())

    @property
    def plan(self) -> Plan:
        """Where each layer runs, and why. A notebook draws it."""
        return read_plan(json.loads(self._loaded().plan()))

    @property
    def fallbacks(self) -> dict[str, str]:
        """The devices that were given up under the config's `fallback`, each with the cause."""
        return self._loaded().fallbacks()

    def save_plan(self, file: StrPath) -> None:
        """Writes a file for `tandem.load(..., plan=file)`."""
        self._loaded().save_plan(Path(file))

    def read_picture(
        self,
        file: StrPath,
        *,
        mean: float | Sequence[float] | None = None,
        scale: float | Sequence[float] | None = None,
        channel_order: Literal["rgb", "bgr"] | None = None,
        crop: float | Literal["none"] | None = None,
        filter: Literal["bilinear", "bicubic"] | None = None,
    ) -> NDArray[Any]:
        """A batch of one for the first input, as (pixel - mean) * scale with pixels up to 255.

        A built-in network knows its settings. For a file, the default is RGB from 0 to 255,
        stretched. `crop` is the share of the shorter side to keep.
        """
        steps = self._loaded().preprocessing()
        if mean is not None:
            steps.mean = for_each_channel("mean", mean)
        if scale is not None:
            steps.scale = for_each_channel("scale", scale)
        if channel_order is not None:
            steps.order = choose("channel_order", channel_order, _native.ChannelOrder.__members__)
        if filter is not None:
            steps.filter = choose("filter", filter, _native.Filter.__members__)
        if crop == "none":
            steps.crop = None
        elif crop is not None:
            if isinstance(crop, str) or not 0.01 <= crop <= 1:
                raise Error(f"crop must be a share from 0.01 to 1, or 'none', but is {crop!r}")
            steps.crop = crop
        return as_array(self._loaded().read_picture(Path(file), steps))

    def __repr__(self) -> str:
        model = self._description.model
        return f"<tandem.Model {f'of {len(model)} bytes' if isinstance(model, bytes) else model}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._digest is None and self._stamp is not None:
            if self._description.stamp() != self._stamp:
                raise Error(f"{self._description.file()} has changed since the model was loaded")
            self._digest = self._description.digest()
        return _unpickle, (PICKLE_VERSION, asdict(self._description), self._identity, self._digest)

    def _loaded(self) -> _native.LoadedModel:
        """Unpickling does not load, since a scheduler unpickles work that it never runs."""
        require_own_process()
        with self._loading:
            if self._native is None:
                if self._digest is not None and self._description.digest() != self._digest:
                    file = self._description.file()
                    raise Error(f"{file} is missing here, or is not the file that was pickled")
                self._stamp = self._description.stamp()
                with Progress("loading"):
                    self._native = self._description.load()
            return self._native


_alive: weakref.WeakValueDictionary[str, Model] = weakref.WeakValueDictionary()
# A worker drops its arguments after each task, and would load them again for the next.
_last_unpickled: deque[Model] = deque(maxlen=8)
_unpickling = threading.Lock()


def _unpickle(version: int, fields: dict[str, Any], identity: str, digest: str | None) -> Model:
    if not 1 <= version <= PICKLE_VERSION:
        raise Error(
            f"the pickled model has format {version}; this release reads 1 to {PICKLE_VERSION}"
        )
    with _unpickling:
        model = _alive.get(identity) or Model(Description(**fields), identity, digest)
        if model in _last_unpickled:
            _last_unpickled.remove(model)
        _last_unpickled.append(model)
        return model


def _stop(reference: weakref.ref[_native.Pending], future: Future[Any]) -> None:
    if future.cancelled() and (pending := reference()):
        pending.cancel()


def _deliver(pending: _native.Pending, future: Future[Any]) -> None:
    """The future counts as pending until here, so that it can be cancelled in mid-run."""
    try:
        result = unpack(pending.wait())
    except Exception as error:
        if future.set_running_or_notify_cancel():
            future.set_exception(error)
    else:
        if future.set_running_or_notify_cancel():
            future.set_result(result)


def _absolute(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path).absolute()


def _locate(model: StrPath | bytes) -> Path | bytes:
    if isinstance(model, bytes):
        return model
    if isinstance(model, str) and "/" not in model:
        name = Path(model)
        # A mistyped name stays bare, so that the error lists the built-in ones.
        if _native.is_built_in(name) or not name.exists():
            return name
    return Path(model).absolute()


def _ends(name: str, sizes: int | tuple[int, int]) -> tuple[int, int]:
    try:
        # A range object is refused, since its end is not one of its sizes.
        least, most = sizes if isinstance(sizes, tuple | list) else (sizes, sizes)
        if max(abs(least), abs(most)) < 2**63:
            return operator.index(least), operator.index(most)
    except (TypeError, ValueError):
        pass
    raise Error(f"dimensions must give '{name}' a size or a pair (min, max), but gives {sizes!r}")


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _copied(sample: ArrayLike | tuple[ArrayLike, ...]) -> list[NDArray[Any]]:
    if isinstance(sample, Mapping):
        raise Error("a sample is an array, or a tuple with one for each input in order")
    arrays = sample if isinstance(sample, tuple) else (sample,)
    return [np.asarray(array).copy() for array in arrays]


def load(
    model: StrPath | bytes,
    *,
    weights: StrPath | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dimensions: Mapping[str, int | tuple[int, int]] | None = None,
    inputs: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
    signature: str | None = None,
    frames: Frames | None = None,
    devices: str | Sequence[str] | None = None,
    pins: Mapping[str, str] | None = None,
    precision: Literal["f32", "f16", "bf16"] | None = None,
    goal: Literal["latency", "throughput", "listed"] | None = None,
    threads: int | None = None,
    memory: Mapping[str, int | str] | None = None,
    adapt: bool | None = None,
    max_error: float | None = None,
    samples: Iterable[ArrayLike | tuple[ArrayLike, ...]] | None = None,
    plan: StrPath | None = None,
    config: StrPath | None = None,
) -> Model:
    """Plans and compiles an ONNX or TFLite file, its bytes, or a built-in network.

    Args:
        weights: For a built-in network, the folder that holds cnn_data.
        shapes: Fixes open dimensions for planning, by input. A call may still bring others.
        dimensions: For a dimension that the file names, the only size or the range (min, max).
        inputs: Tensors of the file at which the model starts.
        outputs: Tensors of the file at which it ends.
        signature: The function of a TFLite file to run, which also names the inputs and outputs.
        frames: What a camera gives. The model then takes its bytes, and prepares its own picture.
        devices: Nothing else runs a layer. By default every real device may.
        pins: Globs of layer names, each with its device. The last match wins.
        precision: What to compute in, on the devices that have it.
        goal: "throughput" plans for `submit`; "listed" prefers the first device, unmeasured.
        threads: For the CPU. 0 means every core.
        memory: For each device, the most that the model may hold there, in bytes or as "512M".
        adapt: False keeps the plan when a device's speed changes, so that results repeat exactly.
        max_error: Chooses each layer's precision, for the least time within this relative error.
        samples: What that error is measured on: arrays, or tuples with one for each input.
        plan: A file from `Model.save_plan` to follow.
        config: A TOML file with further settings, which the other arguments override.
    """
    if isinstance(devices, str):
        devices = [name.strip() for name in devices.split(",")]
    description = Description(
        model=_locate(model),
        weights=_absolute(weights),
        shapes={name: list(map(operator.index, shape)) for name, shape in (shapes or {}).items()},
        devices=None if devices is None else list(devices),
        pins=dict(pins or {}),
        precision=precision,
        goal=goal,
        threads=threads,
        plan=_absolute(plan),
        config=_absolute(config),
        dimensions={name: _ends(name, sizes) for name, sizes in (dimensions or {}).items()},
        inputs=_names(inputs),
        outputs=_names(outputs),
        signature=signature or "",
        frames=None if frames is None else asdict(frames),
        memory={device: str(size) for device, size in (memory or {}).items()},
        adapt=adapt,
        max_error=max_error,
        samples=[] if samples is None else [_copied(sample) for sample in samples],
    )
    loaded = Model(description, uuid.uuid4().hex)
    loaded._loaded()
    return loaded
