#!/usr/bin/env bash
# Builds a wheel for this machine's Python into build/wheel, with the libraries that it needs inside.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source "$ROOT/scripts/wheels.sh"

install_missing python3-dev
rm -rf "$ROOT/build/wheel"
# A build folder as deep as `build`, and CMake's names for the compilers, let ccache serve one from
# the other.
CC=${CC:-cc} CXX=${CXX:-c++} build_wheel "$WHEEL_TOOLS/python" "$ROOT/build-wheel" "$ROOT/build/wheel"
echo "$ROOT"/build/wheel/*.whl
