#!/usr/bin/env bash
# Builds the Python package's wheel into build/wheel, with the libraries that it needs inside.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_missing "${BUILD_PACKAGES[@]}" python3-dev patchelf
python_environment wheel "$ROOT/scripts/wheel-requirements.txt"
tools=$ROOT/build/venv-wheel/bin
rm -rf "$ROOT/build/wheel"

# A build folder as deep as `build`, and CMake's names for the compilers, let ccache serve one from
# the other.
export CC=${CC:-cc} CXX=${CXX:-c++}
export CCACHE_BASEDIR=$ROOT CCACHE_NOHASHDIR=true SKBUILD_BUILD_DIR=build-wheel
export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
export CMAKE_ARGS=${CI:+-DTANDEM_WARNINGS_AS_ERRORS=ON} CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
"$tools/pip" wheel --quiet --no-deps --no-build-isolation --wheel-dir "$ROOT/build/wheel/raw" "$ROOT"

# The GPU loaders stay the machine's own: on some boards the loader is the driver.
"$tools/auditwheel" repair --exclude libOpenCL.so.1 --exclude libvulkan.so.1 \
  --wheel-dir "$ROOT/build/wheel" "$ROOT"/build/wheel/raw/*.whl 2>"$ROOT/build/wheel/repair.log" ||
  { cat "$ROOT/build/wheel/repair.log" >&2; exit 1; }
echo "$ROOT"/build/wheel/*.whl
