"""Times the GPU plugins against PyTorch with cuDNN on one NVIDIA GPU.

Run it as `python3 -m benchmarks.gpu.against_pytorch`; docs/benchmarks.md has the method. For each
setting, the networks are exported and compiled in parallel, and then timed one at a time. It exits
with 1 if an output is wrong or a side has failed.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import torch

from benchmarks.gpu import pytorch_side, tandem_side
from benchmarks.gpu.bounds import Work, bound_ms
from benchmarks.gpu.case import Case, Figures
from benchmarks.gpu.pytorch_side import DTYPES
from benchmarks.gpu.tandem_side import PLUGINS
from benchmarks.networks import GPUS_TUNED_ON, NETWORKS, TUNED_ON
from benchmarks.summary import Speed, headline

TOLERANCES = {"f32": 1e-4, "f16": 1e-2}
PEERS = ["pytorch", "compiled"]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def group_of(network: str) -> str:
    if NETWORKS[network].kind == TUNED_ON:
        return "classic networks"
    return "networks tuned on" if network in GPUS_TUNED_ON else "networks not tuned on"


class Benchmark:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options = options
        self.failures: list[str] = []
        self.exported: set[int] = set()  # The batch sizes.
        self.error = 0.0  # Tandem's largest in the row in hand.
        self.start = time.perf_counter()
        pool = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))
        self.workers = {name: stack.enter_context(pool(1)) for name in options.networks}
        # These take the cores that PyTorch's compiler leaves.
        helpers = max((os.cpu_count() or 1) // 2, 1)
        self.helpers = stack.enter_context(pool(helpers, initializer=os.nice, initargs=(19,)))

    def announce(self, text: str) -> None:
        print(f"{time.perf_counter() - self.start:.0f} s: {text}", file=sys.stderr, flush=True)

    def attempt(self, case: Case, what: str, action: Callable[[], Figures | None]) -> Figures:
        """A failure leaves a gap in the table, and the rest goes on."""
        try:
            return action() or {}
        except Exception as error:
            self.fail(case, f"{what} failed: {error!r}")
            return {}

    def fail(self, case: Case, text: str) -> None:
        self.failures.append(f"{case.network}, {case.precision}, batch {case.batch}: {text}")
        self.announce(self.failures[-1])

    def measure(self, case: Case, side: str, action: Callable[[], Figures]) -> float | None:
        if not (figures := self.attempt(case, side, action)):
            return None
        case.record(side, figures)
        if not figures["error"] < TOLERANCES[case.precision]:
            self.fail(case, f"{side} has an error of {figures['error']:.1e}")
        if side not in PEERS:
            self.error = max(self.error, figures["error"])
        return float(figures["median_ms"])

    def in_worker(self, function: Callable[[Case], Figures], case: Case) -> Figures:
        return self.workers[case.network].submit(function, case).result()

    def in_all_workers(self, function: Callable[[Case], None], cases: list[Case]) -> None:
        self.wait(
            function.__name__, {c: self.workers[c.network].submit(function, c) for c in cases}
        )

    def wait(self, what: str, futures: dict[Case, Future[None]]) -> None:
        for case, future in futures.items():
            self.attempt(case, what, future.result)

    def has_int8(self, case: Case) -> bool:
        takes_pictures = len(NETWORKS[case.network].shape) == 3
        return bool(self.options.int8 and case.precision == "f16" and takes_pictures)

    def prepare(self, cases: list[Case]) -> dict[Case, float | None]:
        """Returns PyTorch's eager times, which decide the memory format that is compiled."""
        self.announce("loading")
        self.in_all_workers(pytorch_side.load, cases)
        self.announce("timing eager PyTorch")
        eager = partial(self.in_worker, pytorch_side.measure_eager)
        times = {case: self.measure(case, "pytorch", partial(eager, case)) for case in cases}
        self.announce("exporting and compiling")
        exports = cases[0].batch not in self.exported
        self.exported.add(cases[0].batch)
        prepare = partial(tandem_side.prepare, exports=exports, portable=self.options.portable)
        prepared = {c: self.helpers.submit(prepare, c, int8=self.has_int8(c)) for c in cases}
        if not self.options.no_compile:
            self.in_all_workers(pytorch_side.compile_faster_layout, cases)
        self.wait("preparing Tandem", prepared)
        self.announce("timing")
        return times

    def later_sides(self) -> dict[str, Callable[[Case], Figures]]:
        sides: dict[str, Callable[[Case], Figures]] = {}
        if not self.options.no_compile:
            sides["compiled"] = partial(self.in_worker, pytorch_side.measure_compiled)
        sides |= {plugin: partial(tandem_side.measure, plugin=plugin) for plugin in PLUGINS}
        if self.options.tuner:
            sides["tuned"] = partial(tandem_side.measure_tuned, effort=self.options.tuner)
        if self.options.portable:
            sides["portable"] = tandem_side.measure_portable
        if self.options.int8:
            sides["int8"] = tandem_side.measure_int8
        return sides

    def run(self, precision: str, batch: int) -> None:
        """Speed sets the faster of Tandem's untuned plugins against the faster form of PyTorch."""
        o = self.options
        cases = [Case(o.tandem, o.folder, n, batch, precision, o.seconds) for n in o.networks]
        eager = self.prepare(cases)
        sides = self.later_sides()
        heads = [f"{precision}, batch {batch}, ms", "pytorch", *sides, "speed", "bound", "error"]
        heads += ["cold load, s", "warm load, s"] * o.loads
        print()
        print_row(*heads)
        print("|---" * len(heads) + "|")
        speeds: dict[str, list[Speed]] = {}
        for case in cases:
            self.error = 0.0
            times = {"pytorch": eager[case]}
            for side, action in sides.items():
                applies = side != "int8" or self.has_int8(case)
                times[side] = self.measure(case, side, partial(action, case)) if applies else None
            cells = [f"{ms:.3f}" if ms else "" for ms in times.values()]
            cells += [*summarise(case, times, speeds), f"{self.error:.0e}"]
            if o.loads:
                loads = self.attempt(case, "loading", partial(tandem_side.measure_loads, case))
                cells += [f"{seconds:.2f}" for seconds in loads.values()]
            print_row(case.network, *cells)
        print()
        for group, members in speeds.items():
            print(f"- {precision}, batch {batch}, {group}: {headline(members)}", flush=True)


def summarise(
    case: Case, times: dict[str, float | None], speeds: dict[str, list[Speed]]
) -> tuple[str, str]:
    """Adds the case to the speeds of its groups, and returns its cells of speed and bound."""
    ours = min(filter(None, map(times.get, PLUGINS)), default=None)
    theirs = min(filter(None, map(times.get, PEERS)), default=None)
    if not ours or not theirs:
        return "", ""
    ratios = {
        group_of(case.network): (theirs, ours),
        "vulkan against opencl": (times["opencl"], times["vulkan"]),
        "int8 against Tandem's f16": (ours, times.get("int8")),
    }
    for group, (peer, ms) in ratios.items():
        if peer and ms:
            speed = Speed(NETWORKS[case.network].kind, case.network, peer / ms)
            speeds.setdefault(group, []).append(speed)
    work = Work(**json.loads(case.file("_work.json").read_text()))
    return f"{theirs / ours:.2f}x", f"{bound_ms(work, DTYPES[case.precision]) / ours:.0%}"


def setting(text: str) -> tuple[str, int]:
    precision, batch = text.split(":")
    if precision not in DTYPES or int(batch) < 1:
        raise ValueError(text)
    return precision, int(batch)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tandem", type=Path, default=Path("build/bin/tandem"))
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("build/gpu-benchmark"),
        help="for the networks, the tuning file and the raw figures, with each kernel's time",
    )
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument(
        "--settings",
        nargs="+",
        type=setting,
        default=[("f16", 1), ("f16", 16), ("f32", 1)],
        metavar="PRECISION:BATCH",
    )
    parser.add_argument("--batches", nargs="+", type=int, help="in place of --settings")
    parser.add_argument("--precisions", nargs="+", choices=DTYPES, help="with each of the batches")
    parser.add_argument("--seconds", type=float, default=0.1, help="for which each side is timed")
    parser.add_argument(
        "--tuner", choices=["rapid", "normal", "exhaustive"], help="add OpenCL, tuned this hard"
    )
    parser.add_argument("--portable", action="store_true", help="add the portable kernels")
    parser.add_argument("--int8", action="store_true", help="set int8 against f16, for pictures")
    parser.add_argument("--loads", action="store_true", help="add a cold and a warm load")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    if options.batches or options.precisions:
        options.settings = list(product(options.precisions or DTYPES, options.batches or [1, 32]))
    return options


def main() -> None:
    options = parse_options()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    with ExitStack() as stack:
        benchmark = Benchmark(options, stack)
        for precision, batch in options.settings:
            benchmark.run(precision, batch)
        benchmark.announce("done")
    if benchmark.failures:
        sys.exit("\n".join(benchmark.failures))


if __name__ == "__main__":
    main()
