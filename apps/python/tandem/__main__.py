"""The `tandem` command, which the package holds as a program."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "tandem", ["tandem", *sys.argv[1:]])


if __name__ == "__main__":
    main()
