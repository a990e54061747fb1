"""The two ways to install, each into a clean environment outside the checkout."""

import os
import re
import shutil
import sys

import numpy as np
import pytest
from models import ROOT, succeed
from safetensors.numpy import save_file

CLASSIFY = """if True:
    import tandem
    model = tandem.load("lenet5")
    picture = tandem.example_pictures()[1]
    print(picture, model.labels[model(model.read_picture(picture)).argmax()])"""


def install(folder, requirement, **settings):
    succeed(sys.executable, "-m", "venv", folder / "clean env")
    programs = folder / "clean env" / "bin"
    succeed(programs / "python", "-m", "pip", "install", requirement, env=os.environ | settings)
    return programs


def check_classifies(programs):
    picture, label = succeed(programs / "python", "-c", CLASSIFY, cwd="/").rsplit(maxsplit=1)
    assert picture.startswith(str(programs.parent)) and label == "Bag"
    assert "Bag" in succeed(programs / "tandem", "run", "lenet5", picture, "--top=1", cwd="/")
    assert "opencl:0: conv1" in succeed(programs / "tandem", cwd="/")


def test_the_wheel(tmp_path):
    (wheel,) = (ROOT / "build/wheel").glob("*.whl")
    programs = install(tmp_path, wheel)
    check_classifies(programs)
    # It must also work where none of the build's packages is installed.
    (package,) = programs.parent.glob("lib/*/site-packages/tandem")
    binaries = [package / "bin/tandem", *package.glob("lib/*.so"), *package.glob("lib/tandem/*")]
    system = ("libc.", "libm.", "libstdc++", "libgcc_s", "libOpenCL", "libvulkan", "libz.")
    for line in succeed("ldd", *binaries).splitlines():
        if "=>" in line:
            assert line.strip().startswith(system) or "tandem_runtime.libs" in line


def test_the_manual_lists_every_library_to_ship():
    manual = (ROOT / "docs/embedding.md").read_text().partition("## What to ship")[2]
    build = ROOT / "build"
    binaries = [build / "bin/tandem", *build.glob("lib/libtandem*.so"), *build.glob("lib/tandem/*")]
    if not binaries[0].exists():
        pytest.skip("Tandem is not built in `build`")
    needed = set(re.findall(r"(lib\S+?)\.so\S* =>", succeed("ldd", *binaries))) - {"libtandem"}
    assert "libtbb" in needed
    assert {name for name in needed if f"`{name}`" not in manual} == set()


def test_pip_installs_from_git(tmp_path):
    # A repository of the working tree, so that uncommitted changes are tested too.
    origin = tmp_path / "origin"
    listed = succeed("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), listed):
        (origin / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, origin / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        succeed("git", *author, *words, cwd=origin)

    # These only let ccache serve this build from the wheel's.
    (tmp_path / "pip").mkdir()
    cached = {
        "CC": os.environ.get("CC", "cc"),
        "CXX": os.environ.get("CXX", "c++"),
        "TMPDIR": str(tmp_path / "pip"),
        "CCACHE_BASEDIR": str(tmp_path / "pip"),
        "CCACHE_NOHASHDIR": "true",
        "SKBUILD_BUILD_DIR": "build-wheel",
        "CMAKE_C_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_ARGS": "-DTANDEM_WARNINGS_AS_ERRORS=ON" if os.environ.get("CI") else "",
    }
    check_classifies(install(tmp_path, f"git+{origin.as_uri()}", **cached))


def test_the_weight_fetcher_is_inside(tmp_path):
    save_file({"unknown": np.zeros(1, np.float32)}, tmp_path / "other.safetensors")
    fetcher = os.path.join(os.path.dirname(sys.executable), "tandem-fetch-weights")
    with pytest.raises(AssertionError, match=r"other\.safetensors is not like google/"):
        succeed(fetcher, "mobilenet_v1", tmp_path, "--from", tmp_path / "other.safetensors")
