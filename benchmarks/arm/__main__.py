"""Estimates the cycles of single layers on Arm cores, for Tandem, ACL and XNNPACK.

It counts the blocks of instructions that each library runs under QEMU, and weighs them with
llvm-mca. The model sees no cache misses and no mispredicted branches, so nothing here is a timing.
"""

import argparse
import hashlib
import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from . import cycles
from .blocks import Counts, count_blocks
from .layers import LAYERS, Layer, check_output, write_model, write_tensors

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PEERS = {"acl": ["-larm_compute"], "xnnpack": ["-lXNNPACK", "-lcpuinfo"]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peers", type=Path, required=True, help="an arm64 root with ACL and XNNPACK")
    add("--qemu", required=True, help="qemu-aarch64, version 8.1 or later")
    add("--build", type=Path, default=ROOT / "build/aarch64", help="Tandem's build for AArch64")
    add("--folder", type=Path, default=ROOT / "build/arm-estimates", help="keeps the counts")
    add("--llvm", default="/usr/lib/llvm-22/bin", help="the folder of llvm-mc and llvm-mca")
    add("--cores", nargs="+", choices=[core.name for core in cycles.CORES])
    add("--precisions", nargs="+", choices=["f32", "f16", "int8"])
    add("--layers", nargs="+", choices=[layer.name for layer in LAYERS], metavar="LAYER")
    add("--tuned-on", action="store_true", help="only the layers that the kernels were tuned on")
    add("--hottest", type=int, default=0, help="lists so many blocks of each layer and library")
    add("--uncorrected", action="store_true", help="uses LLVM's in-order models as they are")
    return parser.parse_args()


class Estimator:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.folder: Path = arguments.folder.resolve()
        self.libraries: Path = arguments.build.resolve() / "lib"
        self.folder.mkdir(parents=True, exist_ok=True)

    def worker(self, library: str) -> Path:
        source, program = HERE / f"{library}_worker.cpp", self.folder / f"{library}_worker"
        changed = max(file.stat().st_mtime for file in (source, HERE / "worker.hpp"))
        if program.exists() and program.stat().st_mtime > changed:
            return program
        if library in PEERS:
            usr, triple = self.arguments.peers.resolve() / "usr", "aarch64-linux-gnu"
            flags = [f"-idirafter{usr}/include", f"-idirafter{usr}/include/{triple}"]
            flags += [f"{usr}/lib/{triple}/lib{name[2:]}.so" for name in PEERS[library]]
        else:
            flags = [f"-I{ROOT}/core/include", f"-I{ROOT}/plugins/sdk/include"]
            flags += [f"-L{self.libraries}", "-ltandem_c"]
        compiler = ["aarch64-linux-gnu-g++", "-std=c++20", "-O1", "-Wl,--allow-shlib-undefined"]
        subprocess.run([*compiler, source, *flags, "-o", program], check=True)
        return program

    def count(self, library: str, core: str, precision: str, layers: list[Layer]) -> list[Counts]:
        # Tandem's tensors are float32 even where it multiplies in 16 bits.
        stored_as = "f32" if (library, precision) == ("tandem", "f16") else precision
        data = self.folder / f"{library}-{core}-{precision}"
        data.mkdir(exist_ok=True)
        for layer in layers:
            if not (data / f"{layer.name}.onnx").exists():
                write_tensors(layer, stored_as, data)
                write_model(layer, precision == "int8", data / f"{layer.name}.onnx")
        qemu = [self.arguments.qemu]
        if library in PEERS:
            qemu += ["-L", str(self.arguments.peers)]
        else:
            qemu += ["-E", f"LD_LIBRARY_PATH={self.libraries}"]
            qemu += ["-E", "TANDEM_CACHE_DIR=/dev/null"]  # Both passes must pack the weights.
        shapes = [" ".join(map(str, [layer.name, *layer[2:]])) for layer in layers]
        worker = [str(self.worker(library)), precision, str(data), *shapes]
        counts = count_blocks(qemu, worker, core)
        for layer in layers:
            output = data / f"{layer.name}.output"
            check_output(layer, precision, output, stored_as)
            output.unlink()
        return counts

    def counts(self, library: str, core: str, precision: str, layers: list[Layer]) -> list[Counts]:
        """A peer is counted once, and Tandem once for each build of its plugin."""
        name = library
        if library not in PEERS:
            name = hashlib.sha256((self.libraries / "tandem/neon.so").read_bytes()).hexdigest()[:12]
        file = self.folder / f"counts-{name}-{core}-{precision}.json"
        known: dict[str, Counts] = json.loads(file.read_text()) if file.exists() else {}
        if missing := [layer for layer in layers if layer.name not in known]:
            counted = self.count(library, core, precision, missing)
            known.update(zip((layer.name for layer in missing), counted, strict=True))
            file.write_text(json.dumps(known))
        return [known[layer.name] for layer in layers]

    def listings(self, codes: list[str]) -> list[list[str]]:
        return cycles.disassemble(codes, f"{self.arguments.llvm}/llvm-mc")

    def weights(self, core: cycles.Core, blocks: Iterable[str]) -> dict[str, float]:
        """The cycles of each block's code."""
        rules = hashlib.sha256(Path(cycles.__file__).read_bytes()).hexdigest()[:12]
        is_corrected = not (self.arguments.uncorrected and core.is_in_order)
        file = self.folder / f"cycles-{rules}-{core.name}-{is_corrected}.json"
        known: dict[str, float] = json.loads(file.read_text()) if file.exists() else {}
        if missing := sorted({block.split()[1] for block in blocks} - known.keys()):
            mca = f"{self.arguments.llvm}/llvm-mca"
            estimates = cycles.estimate(self.listings(missing), core, mca, is_corrected)
            known.update(zip(missing, estimates, strict=True))
            file.write_text(json.dumps(known))
        return known

    def print_hottest(self, core: cycles.Core, counts: Counts, weights: dict[str, float]) -> None:
        costs = {block: count * weights[block.split()[1]] for block, count in counts.items()}
        for block in sorted(costs, key=lambda key: -costs[key])[: self.arguments.hottest]:
            place, code = block.split()
            peak = cycles.share_of_peak(self.listings([code])[0], weights[code], core)
            print(
                f"    {costs[block] / sum(costs.values()):4.0%} {place}: {counts[block]} times"
                f" {len(code) // 8} instructions in {weights[code]:.1f} cycles, {peak:.0%} of peak"
            )

    def compare(self, core: cycles.Core, precision: str, layers: list[Layer]) -> None:
        # Debian builds ACL for Armv8.0, which leaves out its kernels for float16.
        names = ["tandem", "xnnpack"] if precision == "f16" else ["tandem", *PEERS]
        runs = {name: self.counts(name, core.name, precision, layers) for name in names}
        weights = self.weights(core, (key for each in runs.values() for run in each for key in run))
        print(f"\n{core.name}, {precision}: estimated thousands of cycles")
        print(f"{'':24}", *(f"{name:>8}" for name in runs), "better peer / tandem")
        speeds: dict[bool, list[float]] = {}
        for layer, *counts in zip(layers, *runs.values(), strict=True):
            totals = [sum(n * weights[key.split()[1]] for key, n in run.items()) for run in counts]
            speed = min(totals[1:]) / totals[0]
            speeds.setdefault(layer.is_tuned_on, []).append(speed)
            print(f"{layer.name:24}", *(f"{total / 1000:8.0f}" for total in totals), f"{speed:.2f}")
            for run in counts:
                self.print_hottest(core, run, weights)
        for is_tuned_on, some in speeds.items():
            group = "tuned on" if is_tuned_on else "not tuned on"
            print(f"geometric mean, {group}: {geometric_mean(some):.2f} (worst {min(some):.2f})")


def main() -> None:
    arguments = parse_arguments()
    layers = [layer for layer in LAYERS if layer.name in (arguments.layers or [layer.name])]
    layers = [layer for layer in layers if layer.is_tuned_on or not arguments.tuned_on]
    estimator = Estimator(arguments)
    for core in cycles.CORES:
        for precision in core.precisions:
            is_wanted = core.name in (arguments.cores or [core.name])
            if is_wanted and precision in (arguments.precisions or [precision]):
                estimator.compare(core, precision, layers)


if __name__ == "__main__":
    main()
