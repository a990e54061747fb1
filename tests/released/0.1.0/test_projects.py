"""Users' builds on an installed Tandem, with CMake and with pkg-config."""

import os
import shlex
import subprocess
from pathlib import Path

from support import CUSTOM_OUTPUT, HERE, Case


class Projects(Case):
    def setUp(self):
        super().setUp()
        self.prefix = Path(os.environ["GUARD_PREFIX"])

    def succeed(self, *words):
        done = subprocess.run(words, env=self.environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, f"{words}\n{done.stdout}\n{done.stderr}")
        return done.stdout

    def check_runs(self, *words):
        self.assertEqual([float(line) for line in self.succeed(*words).split()], CUSTOM_OUTPUT)

    def test_cmake(self):
        self.succeed(
            "cmake",
            "-GNinja",
            "-S",
            HERE / "project",
            "-B",
            "build",
            f"-DCMAKE_PREFIX_PATH={self.prefix}",
        )
        self.succeed("cmake", "--build", "build")
        for language, devices in [("c", 2), ("cpp", 3)]:
            for index in range(devices):
                plugin = f"build/released_{language}.so"
                self.check_runs("build/application", plugin, f"released-{language}:{index}")
        self.classify(
            "--plugin build/released_cpp.so --devices cpu,released-cpp --pin pool1=released-cpp"
        )

    def test_pkg_config(self):
        self.environment["PKG_CONFIG_PATH"] = str(self.prefix / "lib/pkgconfig")

        def ask(*words):
            return shlex.split(self.succeed("pkg-config", *words))

        plugin = [HERE / "plugins/released_c.c", *ask("--cflags", "tandem-plugin")]
        self.succeed("cc", "-shared", "-fPIC", *plugin, "-o", "own.so")
        application = [HERE / "project/application.cpp", *ask("--cflags", "--libs", "tandem")]
        self.succeed("c++", "-std=c++20", *application, "-o", "application")
        self.environment["LD_LIBRARY_PATH"] = str(self.prefix / "lib")
        self.check_runs("./application", "own.so", "released-c:1")
        folder = self.succeed("pkg-config", "--variable=plugindir", "tandem-plugin")
        self.assertTrue(Path(folder.strip().replace("\\ ", " "), "reference.so").is_file())
