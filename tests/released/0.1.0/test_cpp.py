"""Runs the program in `cpp`."""

import os
import shlex

from support import CORE, CPU, Case


class Library(Case):
    def test_every_public_name(self):
        self.environment["HOME"] = str(self.folder)
        self.command(f"{shlex.quote(os.environ['GUARD_CPP_PROGRAM'])} {CPU} {CORE}")
        parts = self.log.split("== level ")[1:]
        self.assertEqual(["compiles" in part for part in parts], [True, True, True, False, False])
