"""Times published models on `cpu` and in their home runtimes, and prints a table in Markdown.

The two take turns, a figure is the median over the rounds, and the results must agree.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.cpu.worker import milliseconds_of_runs
from benchmarks.published.catalogue import KINDS, MODELS
from benchmarks.published.model import Sample
from benchmarks.published.sources import ROOT, UnavailableError
from benchmarks.summary import Speed, headline

WARMUP_SECONDS = 0.25  # As in `tandem bench`.


def bench(sample: Sample, options: argparse.Namespace, *extra: str) -> str:
    command = [options.tandem, "bench", *sample.arguments, "--devices=cpu", *extra]
    command += [f"--threads={options.threads}", f"--seconds={options.seconds}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ValueError(done.stderr.strip())
    return done.stdout


def compare(sample: Sample, options: argparse.Namespace) -> tuple[float, float, float]:
    """Tandem's time, the home runtime's, and the error."""
    run = sample.home.load(sample.file, options.threads, sample.arrays)
    expected = run()
    ours, theirs = [], []
    for _ in range(options.rounds):
        report = json.loads(bench(sample, options, "--json", f"--output-dir={sample.folder}"))
        ours.append(report["median_ms"])
        milliseconds_of_runs(run, WARMUP_SECONDS)
        theirs.append(statistics.median(milliseconds_of_runs(run, options.seconds)))
    return statistics.median(ours), statistics.median(theirs), sample.check(sample.folder, expected)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.published", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)}; all by default")
    parser.add_argument("--tandem", type=Path, default=ROOT / "build/bin/tandem")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="timed, in each turn")
    parser.add_argument("--small", action="store_true", help="the models and inputs of the tests")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--profile", action="store_true", help="print Tandem's steps instead")
    instead.add_argument(
        "--files", type=Path, help="only write the inputs under this folder, and print the paths"
    )
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    if not options.files and not options.tandem.is_file():
        parser.error(f"{options.tandem} does not exist: build Tandem first")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def prepare(options: argparse.Namespace, root: Path) -> list[tuple[str, Sample]]:
    samples = []
    for kind, models in KINDS.items():
        for model in models:
            if options.models and model.name not in options.models:
                continue
            (root / model.name).mkdir(parents=True, exist_ok=True)
            try:
                samples.append((kind, Sample(model, root / model.name, options.small)))
            except UnavailableError as error:
                print(f"Left out {model.name}: {error}", file=sys.stderr)
    return samples


def print_table(samples: list[tuple[str, Sample]], options: argparse.Namespace) -> bool:
    print("| Kind | Model | Home runtime | Tandem, ms | Home, ms | Speed | Error |")
    print("|---" * 7 + "|")
    speeds: list[Speed] = []
    for kind, sample in samples:
        try:
            ours, theirs, error = compare(sample, options)
        except ValueError as failure:
            print(f"Failed on {sample.model.name}: {failure}", file=sys.stderr)
            continue
        heading = "" if speeds and speeds[-1].kind == kind else kind
        cells = [heading, sample.model.title, sample.home.title, f"{ours:.4g}", f"{theirs:.4g}"]
        cells += [f"{theirs / ours:.2f}x", f"{error:.0e}" if error else "0"]
        print("|", " | ".join(cells), "|", flush=True)
        speeds.append(Speed(kind, sample.model.title, theirs / ours))
    if speeds:
        used = {sample.home for _, sample in samples}
        homes = {f"{home.title} {home.version or version(home.package)}" for home in used}
        print(f"\n{', '.join(sorted(homes))}; threads: {options.threads}")
        print(f"Each kind counts once: {headline(speeds)}")
        mean = statistics.geometric_mean(speed.times_the_peer for speed in speeds)
        print(f"Each model counts once: {mean:.2f}x")
    return len(speeds) == len(samples)


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        samples = prepare(options, options.files or Path(scratch))
        if options.files:
            for _, sample in samples:
                print(*sample.arguments)
        elif options.profile:
            for _, sample in samples:
                print(bench(sample, options, "--profile"))
        elif not print_table(samples, options):
            sys.exit(1)


if __name__ == "__main__":
    main()
