"""Times the GPU plugins against PyTorch with cuDNN on one NVIDIA GPU.

Run it as `python3 -m benchmarks.gpu.against_pytorch`; docs/benchmarks-gpu.md has the method. All
the networks are exported and compiled in parallel, and then timed one at a time. It exits with 1
if an output is wrong or a side has failed.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle, product
from pathlib import Path
from typing import Any, TypeVar

import torch

from benchmarks.gpu import pytorch_side, tandem_side
from benchmarks.gpu.bounds import Work, bound_ms
from benchmarks.gpu.case import TOLERANCES, Case
from benchmarks.gpu.pytorch_side import DTYPES
from benchmarks.gpu.tandem_side import PLUGINS, PORTABLE, Side, Timer
from benchmarks.networks import GPUS_TUNED_ON, NETWORKS, TUNED_ON
from benchmarks.summary import Speed, headline

T = TypeVar("T")
PEERS = ["pytorch", "compiled"]
ROUNDS = 3
SEARCHES_AT_ONCE = 4


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def group_of(network: str) -> str:
    if NETWORKS[network].kind == TUNED_ON:
        return "classic networks"
    return "networks tuned on" if network in GPUS_TUNED_ON else "networks not tuned on"


def sides_of(options: argparse.Namespace, precision: str, batch: int) -> list[Side]:
    sides = [Side(plugin, plugin) for plugin in PLUGINS]
    if options.tuner:
        tuning = f"tuner_file={options.folder / f'tuning_{precision}_{batch}.txt'}"
        sides.append(Side("tuned", "opencl", (f"tuner={options.tuner}", tuning)))
    if options.portable and batch == 1:
        sides += [Side(f"portable {p}", p, (PORTABLE[p],)) for p in PLUGINS]
    if options.int8 and precision == "f16":
        sides += [Side(f"int8 {p}", p, form="_int8") for p in PLUGINS]
    return sides


def takes_pictures(case: Case) -> bool:
    return len(NETWORKS[case.network].shape) == 3


class Benchmark:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options = options
        self.failures: list[str] = []
        self.start = time.perf_counter()
        self.cases = {
            (precision, batch): [
                Case(options.folder, n, batch, precision) for n in options.networks
            ]
            for precision, batch in options.settings
        }
        self.all_cases = [case for cases in self.cases.values() for case in cases]
        self.timers = {
            setting: [
                Timer(options.tandem, side, setting[0]) for side in sides_of(options, *setting)
            ]
            for setting in self.cases
        }
        for timers in self.timers.values():
            for timer in timers:
                stack.callback(timer.close)
        self.errors: dict[tuple[Case, str], float] = {}
        self.peers = PEERS[:1] if options.no_compile else PEERS
        cores = len(os.sched_getaffinity(0))
        self.threads = stack.enter_context(ThreadPoolExecutor(cores))
        pool = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
        count = min(cores, len(self.all_cases))
        self.workers = self.share_out([stack.enter_context(pool()) for _ in range(count)])

    def share_out(self, workers: list[ProcessPoolExecutor]) -> dict[Case, ProcessPoolExecutor]:
        """The time to compile a network grows with its modules."""
        networks = self.options.networks
        count = pytorch_side.count_modules
        counts = {n: w.submit(count, n) for n, w in zip(networks, cycle(workers))}
        costs = {network: 100 + future.result() for network, future in counts.items()}
        burdens = dict.fromkeys(workers, 0)
        chosen = {}
        for case in sorted(self.all_cases, key=lambda case: -costs[case.network]):
            chosen[case] = min(burdens, key=burdens.__getitem__)
            burdens[chosen[case]] += costs[case.network]
        return chosen

    def announce(self, text: str) -> None:
        print(f"{time.perf_counter() - self.start:.0f} s: {text}", file=sys.stderr, flush=True)

    def attempt(self, case: Case, what: str, action: Callable[[], T]) -> T | None:
        """A failure leaves a gap in the table, and the rest goes on."""
        try:
            return action()
        except Exception as error:
            self.fail(case, f"{what} failed: {error!r}")
            return None

    def fail(self, case: Case, text: str) -> None:
        self.failures.append(f"{case}: {text}")
        self.announce(self.failures[-1])

    def note_error(self, case: Case, side: str, action: Callable[[], float], most: float) -> None:
        if (error := self.attempt(case, side, action)) is None:
            return
        self.errors[case, side] = error
        if not error < most:
            self.fail(case, f"{side} has an error of {error:.1e}")

    def submit(self, function: Callable[..., T], case: Case, *more: object) -> Future[T]:
        return self.workers[case].submit(function, case, *more)

    def in_worker(self, function: Callable[..., T], case: Case, *more: object) -> T:
        return self.submit(function, case, *more).result()

    def wait(self, what: str, futures: dict[Case, Future[Any]]) -> None:
        for case, future in futures.items():
            self.attempt(case, what, future.result)

    def load_into(self, timer: Timer, cases: list[Case]) -> None:
        for case in filter(takes_pictures, cases) if timer.side.form else cases:
            most = self.attempt(case, "reading", partial(tandem_side.tolerance, case, timer.side))
            self.note_error(case, timer.side.name, partial(timer.load, case), most or 0)

    def prepare(self) -> None:
        o, cases = self.options, self.all_cases
        self.announce("loading and exporting")
        exporters = {case.file(""): case for case in cases}.values()
        self.wait("loading", {c: self.submit(pytorch_side.load, c, c in exporters) for c in cases})

        self.announce("capturing eager PyTorch")
        quantise = partial(tandem_side.quantise, o.tandem)
        in_int8 = [c for c in cases if o.int8 and c.precision == "f16" and takes_pictures(c)]
        quantised = {case: self.threads.submit(quantise, case) for case in in_int8}
        with ThreadPoolExecutor(SEARCHES_AT_ONCE) as searchers:
            search = partial(self.in_worker, pytorch_side.search_algorithms)
            self.wait("searching", {case: searchers.submit(search, case) for case in cases})
        for case in cases:
            capture = partial(self.in_worker, pytorch_side.capture_faster_layout, case)
            self.attempt(case, "capturing", capture)

        self.announce("compiling")
        compiles = [] if o.no_compile else cases
        compiled = {case: self.submit(pytorch_side.capture_compiled, case) for case in compiles}
        self.wait("quantising", quantised)
        loads = [(timer, self.cases[s]) for s, timers in self.timers.items() for timer in timers]
        # The tuner needs the GPU to itself.
        tuned = [load for load in loads if load[0].side.name == "tuned"]
        for future in [self.threads.submit(self.load_into, *x) for x in loads if x not in tuned]:
            future.result()
        self.wait("compiling", compiled)
        for load in tuned:
            self.load_into(*load)
        self.announce("timing")

    def measure(self, case: Case) -> dict[str, float]:
        """The median of each side's rounds, which the sides take in turns."""
        seconds = self.options.seconds
        timers = [t for t in self.timers[case.precision, case.batch] if case in t.numbers]
        sides: dict[str, Callable[[], float]] = {
            peer: partial(self.in_worker, pytorch_side.median_ms, case, peer, seconds)
            for peer in self.peers
        }
        sides |= {timer.side.name: partial(timer.median_ms, case, seconds) for timer in timers}
        rounds: dict[str, list[float]] = {side: [] for side in sides}
        for _, side in product(range(ROUNDS), sides):
            if side in rounds and (ms := self.attempt(case, side, sides[side])):
                rounds[side].append(ms)
            else:
                rounds.pop(side, None)
        for peer in rounds.keys() & PEERS:
            error = partial(self.in_worker, pytorch_side.error, case, peer)
            self.note_error(case, peer, error, TOLERANCES[case.precision])
        for timer in timers:
            self.attempt(case, "profiling", partial(timer.write_profile, case))
        return {side: statistics.median(times) for side, times in rounds.items()}

    def largest_error(self, case: Case, form: str) -> str:
        sides = [t.side for t in self.timers[case.precision, case.batch] if t.side.form == form]
        errors = [self.errors[case, s.name] for s in sides if (case, s.name) in self.errors]
        return f"{max(errors):.0e}" if errors else ""

    def report(self, precision: str, batch: int) -> None:
        """Speed sets the faster of Tandem's untuned plugins against the faster form of PyTorch."""
        sides = [timer.side for timer in self.timers[precision, batch]]
        names = self.peers + [side.name for side in sides]
        forms = sorted({side.form for side in sides})
        heads = [f"{precision}, batch {batch}, ms", *names, "speed", "bound"]
        heads += [f"error{form}" for form in forms]
        heads += ["cold load, s", "warm load, s"] * self.options.loads
        print()
        print_row(*heads)
        print("|---" * len(heads) + "|")
        speeds: dict[str, list[Speed]] = {}
        for case in self.cases[precision, batch]:
            times = self.measure(case)
            cells = [f"{times[name]:.3f}" if name in times else "" for name in names]
            cells += summarise(case, times, speeds)
            cells += [self.largest_error(case, form) for form in forms]
            if self.options.loads:
                load = partial(tandem_side.measure_loads, self.options.tandem, case)
                cells += [f"{s:.2f}" for s in self.attempt(case, "loading", load) or []]
            print_row(case.network, *cells)
        print()
        for group, members in sorted(speeds.items()):
            print(f"- {precision}, batch {batch}, {group}: {headline(members)}", flush=True)


def summarise(case: Case, times: dict[str, float], speeds: dict[str, list[Speed]]) -> list[str]:
    """Adds the case to the speeds of its groups, and returns its cells of speed and bound."""

    def fastest(sides: list[str], prefix: str = "") -> float | None:
        return min((times[prefix + s] for s in sides if prefix + s in times), default=None)

    ours, theirs = fastest(PLUGINS), fastest(PEERS)
    if not ours or not theirs:
        return ["", ""]
    ratios = {
        "against PyTorch": (theirs, ours),
        "vulkan against opencl": (times.get("opencl"), times.get("vulkan")),
        "int8 against Tandem's f16": (ours, fastest(PLUGINS, "int8 ")),
    }
    for comparison, (peer, ms) in ratios.items():
        if not peer or not ms:
            continue
        speed = Speed(NETWORKS[case.network].kind, case.network, peer / ms)
        for group in (group_of(case.network), "all networks"):
            speeds.setdefault(f"{comparison}, {group}", []).append(speed)
    work = Work(**json.loads(case.file("_work.json").read_text()))
    return [f"{theirs / ours:.2f}x", f"{bound_ms(work, DTYPES[case.precision]) / ours:.0%}"]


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
        help="for the networks, the tuning files and the time of each launch",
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
    parser.add_argument("--seconds", type=float, default=0.03, help="of a side's turn in a round")
    parser.add_argument(
        "--tuner", choices=["rapid", "normal", "exhaustive"], help="add OpenCL, tuned this hard"
    )
    parser.add_argument("--portable", action="store_true", help="add portable kernels, at batch 1")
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
        benchmark.prepare()
        for precision, batch in options.settings:
            benchmark.report(precision, batch)
        benchmark.announce("done")
    if benchmark.failures:
        sys.exit("\n".join(benchmark.failures))


if __name__ == "__main__":
    main()
