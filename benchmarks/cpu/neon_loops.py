#!/usr/bin/env python3
"""Judges the NEON matrix kernels without an Arm machine.

Disassembles the plugin, finds the innermost loop of each full-height register tile, counts its
accesses to the stack, and has llvm-mca estimate its share of the processor's FMA rate. The
estimate assumes that every load hits the L1 cache. Fails if a loop spills or misses its target.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
ITERATIONS = 200


class Processor(NamedTuple):
    name: str
    fma_per_cycle: int  # On 128-bit vectors.
    target: float
    # llvm-mca issues two 128-bit FMAs a cycle on a Cortex-A55, whose two pipes are 64 bits wide.
    # A nop after each one takes up the other issue slot, as the second half of the FMA would.
    fma_takes_both_slots: bool = False


PROCESSORS = [Processor("neoverse-n1", 2, 0.9), Processor("cortex-a55", 1, 0.7, True)]


def output_of(*command: str, stdin: str = "") -> str:
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def count_fma(loop: list[str]) -> int:
    return sum(instruction.startswith("fmla") for instruction in loop)


def hottest_loop(listing: str) -> list[str]:
    """The loop without inner branches that has the most FMAs."""
    code = [
        (int(address, 16), re.sub(r"\s*(//|<).*", "", text))
        for address, text in re.findall(r"^ *([0-9a-f]+):\t(.*)$", listing, re.MULTILINE)
    ]
    branch = re.compile(r"(b|b\.\w+|cbn?z|tbn?z)\s.*?([0-9a-f]+)$")
    loops = []
    for end, text in code:
        if jump := branch.match(text):
            body = [line for address, line in code if int(jump[2], 16) <= address < end]
            if not any(branch.match(line) for line in body):
                loops.append([*body, text[: jump.start(2)] + "."])
    return max(loops, key=count_fma)


def tallest_tiles(plugin: Path, objdump: str) -> dict[int, tuple[int, list[str]]]:
    """The rows and the loop, by the width in vectors."""
    listing = output_of(objdump, "--disassemble", "--demangle", "--no-show-raw-insn", str(plugin))
    tiles: dict[int, tuple[int, list[str]]] = {}
    for function in listing.split("\n\n"):
        if name := re.match(r".*gemm_microkernel<.*Neon, (\d+)ul, (\d+)ul>", function):
            tile = (int(name[1]), hottest_loop(function))
            tiles[int(name[2])] = max(tile, tiles.get(int(name[2]), tile))
    return tiles


def share_of_peak(loop: list[str], processor: Processor, mca: str) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={processor.name}", f"-iterations={ITERATIONS}"]
    filler = "\nnop" if processor.fma_takes_both_slots else ""
    source = "\n".join(line + filler * line.startswith("fmla") for line in loop)
    report = output_of(mca, *options, stdin=source)
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS
    return count_fma(loop) / processor.fma_per_cycle / cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "plugin", nargs="?", type=Path, default=ROOT / "build/aarch64/lib/tandem/neon.so"
    )
    parser.add_argument("--objdump", default="aarch64-linux-gnu-objdump")
    parser.add_argument("--mca", default="llvm-mca-19")
    arguments = parser.parse_args()
    tiles = tallest_tiles(arguments.plugin, arguments.objdump)
    if not tiles:
        sys.exit(f"{arguments.plugin} has no symbols of NEON matrix kernels")

    names = [processor.name for processor in PROCESSORS]
    print("| Tile | Instructions | FMAs | Stack accesses |", " | ".join(names), "|")
    print("|---" * (4 + len(names)) + "|")
    passed = True
    for width, (rows, loop) in sorted(tiles.items(), reverse=True):
        spills = sum("[sp" in instruction for instruction in loop)
        shares = [share_of_peak(loop, processor, arguments.mca) for processor in PROCESSORS]
        cells = [f"{rows}x{4 * width}", len(loop), count_fma(loop), spills]
        print("|", " | ".join(map(str, cells + [f"{share:.0%}" for share in shares])), "|")
        passed &= spills == 0
        # A tile of one vector serves only layers with four output channels or fewer.
        if width > 1:
            passed &= all(s >= p.target for s, p in zip(shares, PROCESSORS, strict=True))
    if not passed:
        sys.exit("a loop spills or is below its target")


if __name__ == "__main__":
    main()
