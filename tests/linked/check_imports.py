"""check_imports.py COMPILER NM FILE...: fails if a file needs a C function that bionic may lack."""

import re
import subprocess
import sys
from pathlib import Path


def output_of(*command):
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


def main(compiler, nm, *files):
    libc = output_of(compiler, "-print-file-name=libc.so.6").strip()
    symbols = output_of(nm, "--dynamic", "--defined-only", "--format=just-symbols", libc)
    # Names with two underscores come from glibc's headers, and not from Tandem's source.
    in_glibc = {name.split("@")[0] for name in symbols.split() if not name.startswith("__")}
    listed = Path(__file__).with_name("bionic_functions.txt").read_text()
    in_bionic = set(re.sub("#.*", "", listed).split())

    # Clang turns memcmp into bcmp only for a library that has it.
    unlisted = in_glibc - in_bionic - {"bcmp"}
    needs = []
    for line in output_of(nm, "--undefined-only", "--print-file-name", *files).splitlines():
        if " U " not in line and " w " not in line:
            continue  # The heading of a file.
        place, _, symbol = line.rsplit(maxsplit=2)
        if (name := symbol.split("@")[0]) in unlisted:
            needs.append(f"{Path(place).name} {name}")
    if not any(need.endswith("memfd_create") for need in needs):
        sys.exit("the check missed a function that isolation is known to need")
    if lacking := [need for need in needs if "isolation" not in need]:
        sys.exit("not in bionic_functions.txt:\n" + "\n".join(lacking))


main(*sys.argv[1:])
