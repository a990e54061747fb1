"""One side of a comparison, in a process of its own that waits for its turns."""

import subprocess
import sys


class Side:
    """The process prints a line when it is ready, and then one for each line that it is sent."""

    def __init__(self, *command: object) -> None:
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def answer(self, question: object = None) -> str:
        if question is not None:
            print(question, file=self.process.stdin, flush=True)
        if self.process.stdout and (line := self.process.stdout.readline()):
            return str(line)
        sys.exit(f"{self.process.args!r} has failed")

    def close(self) -> None:
        self.process.communicate()
