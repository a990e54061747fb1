"""Counts the blocks of instructions that a worker runs under QEMU."""

import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

# How often each block ran. A key is its place, a space, and its words in hexadecimal.
Counts = dict[str, int]

TRANSLATED = re.compile(rb"IN: .*\n(?=0x([0-9a-f]+))((?:0x.*\n)+)")
EXECUTED = re.compile(rb"\nTrace [^/]*/([0-9a-f]+)/")
GAP_BYTES = 256


def run_logged(qemu: list[str], options: list[str], worker: list[str]) -> tuple[str, list[bytes]]:
    """What the worker printed, and QEMU's log of each marked run."""
    with tempfile.TemporaryFile() as log:
        result = subprocess.run([*qemu, *options, *worker], stdout=subprocess.PIPE, stderr=log)
        log.seek(0)
        text = log.read()
    if result.returncode != 0:
        raise SystemExit(f"{worker[0]} failed:\n{(text[-500:] + result.stdout).decode()}")
    return result.stdout.decode(), [part.split(b"@end")[0] for part in text.split(b"@begin")[1:]]


def merged_ranges(starts: list[int]) -> str:
    ranges: list[list[int]] = []
    for start in sorted(starts):
        if ranges and start - ranges[-1][1] <= GAP_BYTES:
            ranges[-1][1] = start
        else:
            ranges.append([start, start])
    return ",".join(f"{first:#x}..{last:#x}" for first, last in ranges)


def count_blocks(qemu: list[str], worker: list[str], core: str) -> list[Counts]:
    """A first pass lists the blocks of the marked runs. A second logs each time that one runs.

    To log the other blocks too, such as those that pack weights, would take ten times as long.
    """
    # In an address space of its own, a library lies at the same place each time.
    qemu = [*qemu, "-cpu", core, "-R", "16G"]
    report, listings = run_logged(qemu, ["-d", "in_asm"], worker)
    if not re.search(f"^core ({core}|any)$", report, re.MULTILINE):
        raise SystemExit(f"{worker[0]} does not take itself to be on a {core}:\n{report}")
    libraries = [
        (int(start, 16), int(size, 16), Path(file).name)
        for start, size, file in re.findall(r"^code (\w+) (\w+) (.+)$", report, re.MULTILINE)
    ]
    keys: dict[int, str] = {}
    for address, lines in TRANSLATED.findall(b"".join(listings)):
        at = int(address, 16)
        words = "".join(line.split()[1] for line in lines.decode().splitlines())
        for start, size, name in libraries:
            if start <= at < start + size:
                keys[at] = f"{name}+{at - start:#x} {words}"

    options = ["-d", "exec,nochain", "-dfilter", merged_ranges(list(keys))]
    runs = []
    for listing, trace in zip(listings, run_logged(qemu, options, worker)[1], strict=True):
        counts = {int(at, 16): count for at, count in Counter(EXECUTED.findall(trace)).items()}
        listed = {int(address, 16) for address, _ in TRANSLATED.findall(listing)} & keys.keys()
        if not listed or listed - counts.keys() or counts.keys() - keys.keys():
            raise SystemExit(f"{worker[0]} ran other blocks in its second pass")
        runs.append({keys[at]: count for at, count in counts.items()})
    return runs
