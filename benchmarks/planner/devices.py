"""Measures what the planner gains from two devices, beside each device alone, in one run.

python3 benchmarks/planner/devices.py groups|pocl|gpu [NETWORK...]
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Report = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
THREE = ["googlenet", "inception_v4", "mobilenet_v1"]
BUILT_IN = [*THREE, "lenet5", "alexnet", "mobilenet_v1_075_160", "resnet18", "resnet50"]


@dataclass
class Tandem:
    program: Path
    seconds: float
    rounds: int
    environment: dict[str, str] = field(default_factory=dict)

    def call(self, *arguments: str) -> Report:
        command = [str(self.program), *arguments, "--json", "--quiet"]
        output = subprocess.check_output(command, env=os.environ | self.environment)
        return dict(json.loads(output))

    def compare(self, network: str, key: str, variants: Sequence[Sequence[str]]) -> list[Report]:
        """The median report of each variant. They take turns, so that noise falls on all."""
        bench = ["bench", network, "--seconds", str(self.seconds)]
        rounds = [[self.call(*bench, *flags) for flags in variants] for _ in range(self.rounds)]
        return [
            sorted(reports, key=lambda report: report[key])[len(reports) // 2]
            for reports in zip(*rounds, strict=True)
        ]


def row(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def chosen(report: Report) -> str:
    return str(report["candidates"][0]["description"])


def throughput(tandem: Tandem, networks: Sequence[str], flags: list[str], pair: list[str]) -> None:
    header("Requests a second", *pair, "Both", "Of the sum", "Predicted", "Plain `cpu`", "Plan")
    for network in networks:
        lists = [*pair, ",".join(pair)]
        variants = [[*flags, "--devices", devices, "--goal", "throughput"] for devices in lists]
        variants.append(["--devices", "cpu", "--goal", "throughput"])
        reports = tandem.compare(network, "throughput_per_s", variants)
        first, second, both, plain = (report["throughput_per_s"] for report in reports)
        predicted = 1000 / reports[2]["candidates"][0]["predicted_ms"]
        rates = (f"{rate:.1f}" for rate in (first, second, both))
        share = f"{both / (first + second):.0%}"
        row(network, *rates, share, f"{predicted:.1f}", f"{plain:.1f}", chosen(reports[2]))


def automatic_latency(tandem: Tandem, networks: Sequence[str]) -> None:
    singles = ["cpu", "opencl", "vulkan"]
    header("ms", *singles, "Automatic", "Against the best", "Predicted", "Plan")
    for network in networks:
        variants = [*(["--devices", device] for device in singles), []]
        reports = tandem.compare(network, "median_ms", variants)
        *alone, automatic = (report["median_ms"] for report in reports)
        times = (f"{time:.3f}" for time in (*alone, automatic))
        predicted = f"{reports[-1]['candidates'][0]['predicted_ms']:.3f}"
        row(network, *times, f"{automatic / min(alone) - 1:+.1%}", predicted, chosen(reports[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setting", choices=["groups", "pocl", "gpu"])
    parser.add_argument("networks", nargs="*")
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/tandem")
    parser.add_argument("--seconds", type=float, default=1, help="for each timing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--goal", choices=["latency", "throughput"], help="only this one")
    options = parser.parse_intermixed_args()
    tandem = Tandem(options.program, options.seconds, options.rounds)
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    half = len(cores) // 2
    lower, upper = ",".join(cores[:half]), ",".join(cores[half : 2 * half])
    networks = options.networks or THREE

    with tempfile.TemporaryDirectory() as cache:
        tandem.environment["TANDEM_CACHE_DIR"] = cache
        if options.setting == "groups":
            flags, pair = ["--core-group", f"a={lower}", "--core-group", f"b={upper}"], ["a", "b"]
        elif options.setting == "pocl":
            # PoCL binds its threads to the first cores.
            tandem.environment |= {"POCL_MAX_PTHREAD_COUNT": str(half), "POCL_AFFINITY": "1"}
            devices = tandem.call("devices")["devices"]
            pocl = next(d["name"] for d in devices if "Portable Computing" in d["description"])
            flags, pair = ["--core-group", f"b={upper}"], ["b", pocl]
        else:
            flags, pair = [], ["cpu", "opencl"]
            if options.goal != "throughput":
                automatic_latency(tandem, options.networks or BUILT_IN)
        if options.goal != "latency":
            throughput(tandem, networks, flags, pair)


if __name__ == "__main__":
    main()
