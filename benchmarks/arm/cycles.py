"""Has llvm-mca estimate the cycles of blocks of instructions, each repeated as if it were a loop.

LLVM's models of the in-order cores are too far from those cores to judge a kernel. One issues two
128-bit multiply-adds in a cycle, and the other stalls a load until the multiply-add before it has
finished. So both cores use the Cortex-A55's model, on stand-ins with the same dependencies, and
idle issue slots are filled in by these rules:

- 128-bit arithmetic starts a cycle. Beside it may issue a store or a scalar instruction, and on
  the Cortex-A55 also a load or an insertion of up to 64 bits into a vector.
- Each 128 bits of a wider load take two whole cycles, and so does a pairwise accumulation.
"""

import re
import subprocess
from typing import NamedTuple

ITERATIONS = 16


class Core(NamedTuple):
    name: str  # QEMU's
    model: str  # LLVM's
    precisions: tuple[str, ...]
    multiplies_per_cycle: int  # Instructions on 128 bits.
    is_in_order: bool
    loads_beside_arithmetic: bool = True


CORES = [
    Core("cortex-a53", "cortex-a55", ("f32", "int8"), 1, True, loads_beside_arithmetic=False),
    Core("cortex-a55", "cortex-a55", ("f32", "f16", "int8"), 1, True),
    # The Neoverse N1 is a Cortex-A76 for servers, and LLVM has no model of the latter.
    Core("cortex-a76", "neoverse-n1", ("f32", "f16", "int8"), 2, False),
]

IDLE = "and xzr, xzr, xzr"
VECTOR = re.compile(r"\b[vqdshb](\d+)\b")
WIDE = re.compile(r"\.(16b|8h|4s|2d)\b")
ACCUMULATES = re.compile(r"[fsu]?ml[as]|[su]dot|[su]adalp|b(sl|it|if)|[su]r?sra|.*n2$")
MULTIPLIES = re.compile(r"(fml[as]|[su]dot|[su]m(ull|lal)2?)\s")


def output_of(*command: str, stdin: str) -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {result.stderr}")
    return result.stdout


def disassemble(blocks: list[str], llvm_mc: str) -> list[list[str]]:
    source = re.sub("(..)(..)(..)(..)", r"0x\4 0x\3 0x\2 0x\1\n", "".join(blocks))
    listing = output_of(llvm_mc, "--disassemble", "-triple=aarch64", "-mattr=+all", stdin=source)
    lines = [" ".join(line.split("//")[0].split()) for line in listing.splitlines()]
    instructions = [line for line in lines if line and not line.startswith(".")]
    if 8 * len(instructions) != sum(map(len, blocks)):
        raise SystemExit(f"{llvm_mc} does not know all the instructions")
    remaining = iter(instructions)
    return [[next(remaining) for _ in range(len(block) // 8)] for block in blocks]


def portable(instruction: str) -> str:
    """llvm-mca would charge 100 cycles for a call, and knows no system instructions."""
    name = instruction.split()[0]
    if name in ("bl", "blr"):
        return "b ."
    is_system = name in ("bti", "paciasp", "autiasp", "svc", "mrs", "dc", "nop", "dmb")
    return IDLE if is_system or re.match("cas|swp|ld(add|set|clr)", name) else instruction


def stand_ins(instruction: str) -> list[tuple[str, str]]:
    """Each with its kind: `wide`, `alone`, `vector` (up to 64 bits) or `scalar`."""
    name, _, operands = instruction.partition(" ")
    registers, _, address = re.sub(r"(?<=[bhsd}])\[\d+\]", "", operands).partition("[")
    vectors = VECTOR.findall(registers)
    base = re.split(r"[],]", address)[0]
    if address and name.startswith("st"):
        stored = [f"q{vector}" for vector in vectors] or [registers.split(",")[0]]
        return [("scalar", f"str {register}, [{base}]") for register in stored]
    if address and name.startswith("prf"):
        return [("scalar", f"ldr xzr, [{base}]")]
    if address and not vectors:
        loaded = re.findall(r"\b[xw](\d+|zr)\b", registers)
        return [("scalar", f"ldr x{register}, [{base}]") for register in loaded]
    if address:
        is_wide = registers.startswith("q") or (WIDE.search(registers) and name[-1] != "r")
        kind = "alone" if is_wide else "vector"
        return [(kind, f"ldr d{vector}, [{base}]") for vector in vectors]
    if re.fullmatch(r"b|b\.\w+|br|[ct]bn?z|ret", name):
        return [("scalar", IDLE)]  # LLVM would stall it, as it does loads.
    if not vectors:
        return [("scalar", instruction)]
    if insertion := re.fullmatch(r"(?:mov|ins|fmov) v(\d+)\.\w\[\d+\], [xw]\w+", instruction):
        # The cores forward a loaded scalar to an insertion sooner than LLVM has it.
        return [("vector", f"fmov d{insertion[1]}, xzr")]
    if not WIDE.search(registers) or not registers.startswith("v") or re.match("fdiv|fsqrt", name):
        return [("vector", instruction)]
    target, *sources = (f"v{vector}.2s" for vector in vectors)
    if not sources:
        return [("wide", f"fmov d{vectors[0]}, xzr")]
    arithmetic = f"{'fmla' if ACCUMULATES.match(name) else 'fmul'} {target}"
    arithmetic += f", {sources[0]}, {sources[-1]}"
    return [("wide", IDLE)] * name.endswith("adalp") + [("wide", arithmetic)]


def in_issue_slots(block: list[str], core: Core) -> list[str]:
    slots: list[str] = []
    previous = "scalar"
    for kind, text in (stand_in for instruction in block for stand_in in stand_ins(instruction)):
        collides = kind == "vector" and previous == "wide" and not core.loads_beside_arithmetic
        if len(slots) % 2 != 0 and (kind in ("wide", "alone") or collides):
            slots.append(IDLE)
        slots += [text, IDLE, IDLE, IDLE] if kind == "alone" else [text]
        previous = kind
    return slots + [IDLE] * (len(slots) % 2)


def estimate(blocks: list[list[str]], core: Core, llvm_mca: str, is_corrected: bool) -> list[float]:
    regions = []
    for block in blocks:
        lines = [portable(instruction) for instruction in block]
        if core.is_in_order and is_corrected:
            lines = in_issue_slots(lines, core)
        regions.append("\n".join(["# LLVM-MCA-BEGIN", *lines, "# LLVM-MCA-END\n"]))
    model = core.name if core.is_in_order and not is_corrected else core.model
    options = [f"-mcpu={model}", "-all-views=false", "-summary-view"]

    def cycles(iterations: int) -> list[int]:
        command = [llvm_mca, "-mtriple=aarch64", *options, f"-iterations={iterations}"]
        report = output_of(*command, stdin="".join(regions))
        return [int(total) for total in re.findall(r"Total Cycles: +(\d+)", report)]

    # The difference leaves out the filling and draining of the pipeline.
    few = ITERATIONS // 4
    totals = zip(blocks, cycles(few), cycles(ITERATIONS), strict=True)
    return [(long - short) / (ITERATIONS - few) for _, short, long in totals]


def share_of_peak(block: list[str], cycles: float, core: Core) -> float:
    multiplies = sum(MULTIPLIES.match(instruction) is not None for instruction in block)
    return multiplies / core.multiplies_per_cycle / cycles
