"""Measures the time from nothing to a first result, and the peak of memory, beside the peers.

Each measurement is a process of its own, and the engines take turns. Every file is in the page
cache. A peer's time leaves out Python's start and the peer's import, and its memory leaves out what
Python and NumPy take. A figure is the median over the rounds.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cpu.peers import HERE, TITLES, output_of, prepare, print_row
from benchmarks.summary import Speed, headline

Figures = tuple[float, float]  # Milliseconds and MiB.
OURS = ["Cache off", "First load", "Warm"]


def measure(engine: str, files: list[Path], options: argparse.Namespace, cache: Path) -> Figures:
    common = [*files, "--threads", options.threads]
    if engine not in OURS:
        command = [sys.executable, HERE / "worker.py", engine, *common, "--precision=f32"]
        report = json.loads(output_of(*command, "--seconds=0", "--output-dir", cache.parent))
        own_mib = report["peak_rss_mib"] - report["python_rss_mib"]
        return report["load_ms"] + report["first_run_ms"], own_mib
    if engine == "First load":
        shutil.rmtree(cache, ignore_errors=True)
    if engine == "Cache off":
        common += ["--plugin-option", "cpu.cache=false"]
    once = ["--runs", 1, "--warmup", 0]
    report = json.loads(
        output_of(options.tandem, "bench", "--devices=cpu", "--json", *once, *common)
    )
    return report["load_ms"] + report["first_run_ms"], report["peak_rss_mib"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help=".onnx or .tflite files")
    parser.add_argument("--tandem", type=Path, default=HERE.parents[1] / "build/bin/tandem")
    parser.add_argument("--peers", nargs="+", choices=list(TITLES)[1:-1])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.set_defaults(batch=None)
    options = parser.parse_args()
    is_tflite = options.models[0].suffix == ".tflite"
    peers = options.peers or ["ai-edge-litert" if is_tflite else "onnxruntime", "openvino"]
    titles = [TITLES[peer] for peer in peers]
    heads = ["Model", *(f"{name}, ms" for name in OURS + titles), "Speed", "Peak MiB", "Memory"]
    print_row(*heads)
    print("|---" * len(heads) + "|")
    speeds = []
    # Not in /tmp, which may be a file system without huge pages.
    with tempfile.TemporaryDirectory(dir=options.tandem.parent) as name:
        cache = Path(name) / "cache"
        os.environ["TANDEM_CACHE_DIR"] = str(cache)
        for model in options.models:
            files = prepare(str(model), options, Path(name))
            model.read_bytes()
            rounds = [
                [measure(engine, files, options, cache) for engine in OURS + peers]
                for _ in range(options.rounds)
            ]
            times, peaks = np.median(rounds, axis=0).T
            warm = len(OURS) - 1
            speeds.append(
                Speed(model.parent.name, model.stem, min(times[warm + 1 :]) / times[warm])
            )
            print_row(
                model.stem,
                *(f"{value:.3g}" if value < 100 else f"{value:.0f}" for value in times),
                f"{min(times[warm + 1 :]) / times[warm]:.1f}x",
                " / ".join(f"{value:.0f}" for value in peaks[warm - 1 :]),
                f"{peaks[warm] / peaks[warm + 1]:.2f}x",
            )
    print(f"\n{headline(speeds)}")


if __name__ == "__main__":
    main()
