#!/usr/bin/env python3
"""Prints what Mesa's compilers for boards report of the kernels that some models get by default.

It loads the models as check-boards.sh does, on Vulkan, once for each build of Tandem for arm64.
Nothing is executed, so the figures are estimates of speed at best. It exits with 1 if a kernel of
the last build spills, uses scratch memory, or leaves its GPU less than half occupied.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHIPS = ["mali-g52", "mali-g610", "adreno-618", "adreno-740", "v3d"]
LISTINGS = {
    "BIFROST_MESA_DEBUG": "shaders,shaderdb",
    "IR3_SHADER_DEBUG": "cs",
    "V3D_DEBUG": "qpu,shaderdb",
    "MESA_SHADER_CACHE_DISABLE": "true",
}
MULTIPLIES = re.compile(r"FMA\.|IDP|IMUL|\bmad\.[fs]|\bmul\.f|dp4acc|fmul|smul24|v8dot")
# An Adreno's registers, in quads for each work-item of a wave of 64, and its waves.
ADRENO_QUADS, ADRENO_WAVES = 96, 16


@dataclass
class Kernel:
    instructions: int
    spills: int
    has_scratch: bool
    occupancy: float
    multiplies: float  # Their share of the innermost loop that has the most.

    def __str__(self) -> str:
        scratch = "yes" if self.has_scratch else "no"
        counts = f"{self.instructions} | {self.spills} | {scratch}"
        return f"{counts} | {self.occupancy:.0%} | {self.multiplies:.0%}"

    def fits(self) -> bool:
        return self.spills == 0 and not self.has_scratch and self.occupancy >= 0.5


def number_before(unit: str, text: str) -> int:
    return int(re.findall(rf"(\d+){unit}", text)[-1])


def loops_of(lines: list[str]) -> Iterator[tuple[int, int]]:
    """The first and last line of each, in any of the four compilers' listings."""
    labels: dict[str, int] = {}
    for index, line in enumerate(lines):
        if label := re.fullmatch(r"(l\d+|clause_\d+):", line):
            labels[label[1]] = index
        elif (jump := re.search(r"\b(l\d+|clause_\d+)\b", line)) and jump[1] in labels:
            yield labels[jump[1]], index
        elif steps := re.match(r"BRANCHZ.* offset:-(\d+)", line):
            yield index + 1 - int(steps[1]), index
        elif distance := re.search(r" bu\S* +-(\d+),", line):
            yield index + 4 - int(distance[1]) // 8, index + 3


def issues_of(line: str) -> int:
    if re.match(r"[{}]|ds\(|[*+]NOP|\w+:$", line):
        return 0
    return 1 + sum(map(int, re.findall(r"\((?:rpt|nop)(\d)\)", line)))


def share_of_multiplies(listing: str) -> float:
    lines = [line.removeprefix("MESA: info:").strip() for line in listing.splitlines()]
    lines = [line for line in lines if line]
    loops = set(loops_of(lines))
    shares = [0.0]
    for first, last in loops:
        if not any(first < start and end <= last for start, end in loops):
            body = lines[first : last + 1]
            repeats = [re.search(r"\(rpt(\d)\)", line) for line in body if MULTIPLIES.search(line)]
            multiplies = sum(1 + int(repeat[1]) if repeat else 1 for repeat in repeats)
            shares.append(multiplies / sum(map(issues_of, body)))
    return max(shares)


def parse(chip: str, listing: str, threads: int) -> Kernel:
    if chip.startswith("adreno"):
        listing = listing[listing.rindex("Native code") :]
        quads = number_before(" full", listing)
        # A large work-group gets waves of twice the width, if the registers allow.
        width = 2 if threads > 64 and 2 * quads <= ADRENO_QUADS else 1
        waves = min(2 * (ADRENO_QUADS // (quads * width)), ADRENO_WAVES)
        spills = len(re.findall(r"\bstp\.", listing))
        size = number_before(" instr, \\d+ nops", listing)
        return Kernel(size, spills, spills > 0, waves / ADRENO_WAVES, share_of_multiplies(listing))
    return Kernel(
        number_before(" inst,", listing),
        number_before(r":\d+ spills", listing),
        bool(re.search(r"thread_local_pointer|\.tl\b", listing)),
        number_before(" threads", listing) / (4 if chip == "v3d" else 2),
        share_of_multiplies(listing),
    )


def kernels_in(chip: str, report: str) -> Iterator[tuple[str, Kernel]]:
    """The driver prints each listing just before Tandem logs the kernel's name."""
    parts = re.split(r"tandem: debug: vulkan: cache miss: built (.*)\n", report)
    for listing, name in zip(parts[:-1:2], parts[1::2], strict=True):
        # A direct tile's name does not tell its work-items, which are 64 but for the largest.
        size = re.search(r"(?:w|plain|shared|strips)(\d+)$", name)
        yield name, parse(chip, listing, int(size[1]) if size else 128 if "64x64" in name else 64)


def load(chip: str, precision: str, model: str, tandem: str, cache: str) -> str:
    settings = {"CHIPS": chip, "APIS": "vulkan", "PRECISIONS": precision, "TANDEM": tandem}
    environment = os.environ | LISTINGS | settings | {"TANDEM_CACHE_DIR": cache}
    command = [str(ROOT / "scripts/check-boards.sh"), model]
    subprocess.run(command, env=environment, check=True, stdout=sys.stderr)
    return (ROOT / "build/boards/report.txt").read_text(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--builds", nargs="+", required=True, help="arm64 programs, oldest first")
    parser.add_argument("--chips", nargs="+", choices=CHIPS, default=CHIPS)
    parser.add_argument("--precisions", nargs="+", choices=["f32", "f16"], default=["f32", "f16"])
    options = parser.parse_args()
    # On one core, kernels are built in turn and their listings do not mingle.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    misfits = 0
    for chip in options.chips:
        print(f"\n| {chip} | Kernel | Instructions | Spills | Scratch | Occupancy | Multiplies |")
        print("|---" * 7 + "|")
        for number, tandem in enumerate(options.builds, 1):
            with tempfile.TemporaryDirectory() as cache:
                for precision, model in product(options.precisions, options.models):
                    report = load(chip, precision, model, tandem, cache)
                    for name, kernel in kernels_in(chip, report):
                        misfits += number == len(options.builds) and not kernel.fits()
                        print(f"| build {number}, {precision} | {name} | {kernel} |", flush=True)
    if misfits:
        sys.exit(f"{misfits} kernels do not fit their GPU")


if __name__ == "__main__":
    main()
