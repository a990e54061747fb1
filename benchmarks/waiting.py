#!/usr/bin/env python3
"""Measures what waiting threads cost: latency beside a busy process, and CPU time at a low rate.

It needs the Python package, two cores and a quiet machine.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tandem

RATE = 30


def settings(folder: Path, layers: list[str]) -> dict[str, Path]:
    first, second = sorted(os.sched_getaffinity(0))[:2]
    groups = f'devices = ["a", "b"]\n[core_groups]\na = [{first}]\nb = [{second}]\n'

    def on_second(names: list[str]) -> str:
        return "".join(f'[[pins]]\nlayers = "{name}"\ndevice = "b"\n' for name in names)

    texts = {
        "`cpu`": 'devices = ["cpu"]\n',
        "`cpu`, isolated": 'devices = ["cpu"]\n[plugins.cpu]\nisolate = true\n',
        "Two core groups, half each": groups + on_second(layers[len(layers) // 2 :]),
        "Two core groups, in turns": groups + on_second(layers[1::2]),
    }
    files = {title: folder / f"{index}.toml" for index, title in enumerate(texts)}
    for title, file in files.items():
        file.write_text(f'version = 1\ngoal = "listed"\n{texts[title]}')
    return files


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


def latencies_ms(model: tandem.Model, seconds: float, pause: float = 0) -> list[float]:
    shape = [size if isinstance(size, int) else 1 for size in model.inputs[0].shape]
    picture = np.ones(shape, np.float32)
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        model(picture)
        times.append(1000 * (time.perf_counter() - start))
        if pause:
            time.sleep(max(start + pause - time.perf_counter(), 0))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", nargs="?", default="lenet5")
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    options = parser.parse_args()
    tandem.set_log_level("error")
    layers = [layer.name for layer in tandem.load(options.network, devices="cpu").plan.layers]
    print(
        f"| Devices | Quiet, ms | Beside a busy process, ms | Its mean | CPU at {RATE} a second |"
    )
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for title, config in settings(Path(folder), layers).items():
            model = tandem.load(options.network, config=config)
            quiet = statistics.median(latencies_ms(model, options.seconds))
            with busy_process():
                crowded = latencies_ms(model, options.seconds)
            before = time.process_time()  # An isolated plugin's own process is not counted.
            latencies_ms(model, options.seconds, pause=1 / RATE)
            share = (time.process_time() - before) / options.seconds
            figures = (quiet, statistics.median(crowded), statistics.mean(crowded))
            print(f"| {title} |", " | ".join(f"{ms:.3f}" for ms in figures), f"| {share:.1%} |")


if __name__ == "__main__":
    main()
