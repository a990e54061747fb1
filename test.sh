#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests of the C++ code and of the Python package.
#   --full        adds the long runs, a second OpenCL driver, the comparisons with other
#                 frameworks, and the drivers of Arm boards (downloads parts of Debian 13, and PyTorch)
#   --boards      loads all the benchmarks' networks on those drivers, which takes about 15 minutes
#   --package ... runs only the Python package's tests; further arguments go to pytest
# Any other arguments go to CTest, which then runs alone.
set -euo pipefail
source "$(dirname "$0")/scripts/setup.sh"
cd "$ROOT"

test_native() {
  install_missing "${BUILD_PACKAGES[@]}" catch2 libonnx-testdata pkg-config git file dpkg-dev \
    locales python3 mesa-vulkan-drivers vulkan-validationlayers
  # Debian 13 has no such package.
  grep -qx VERSION_CODENAME=trixie /etc/os-release || install_missing oclgrind
  build default -DTANDEM_BUILD_TESTS=ON ${CI:+-DTANDEM_WARNINGS_AS_ERRORS=ON}
  run_tests build "$@"
}

# test_with_wheel ENVIRONMENT FOLDER [PYTEST ARGUMENTS]
test_with_wheel() {
  python_environment "$1" "$2/requirements.txt"
  "build/venv-$1/bin/pip" install --quiet --no-deps --force-reinstall build/wheel/*.whl
  "build/venv-$1/bin/pytest" -ra "${@:2}"
}

test_package() {
  install_missing git
  scripts/wheel.sh
  test_with_wheel package tests/package "$@"
}

test_boards() {
  scripts/check-rusticl.sh --plugin-option imitate=videocore \
    --case 'contract/memory/*' --case 'edges/Cast/*' --case 'edges/Gather/*'
  scripts/check-boards.sh mobilenet_v1
  # Not V3D, where Rusticl finds every kernel too large. See docs/boards.md.
  APIS=opencl CHIPS='mali-g52 mali-g610 adreno-618 adreno-740' scripts/check-boards.sh lenet5
}

test_networks_on_boards() {
  python_environment tests tests/python/requirements.txt
  build/venv-tests/bin/python benchmarks/networks.py build/networks >/dev/null
  scripts/check-boards.sh build/networks/*/*.onnx
}

case ${1:-} in
  "")
    test_native --label-exclude full
    test_package
    ;;
  --package) test_package "${@:2}" ;;
  --boards) test_networks_on_boards ;;
  --full)
    install_missing dataset-fashion-mnist
    test_native "${@:2}"
    scripts/check-rusticl.sh
    test_package
    test_with_wheel tests tests/python --ignore tests/python/stand_ins
    test_with_wheel stand-ins tests/python/stand_ins
    test_boards
    .ci/run aarch64_portable
    scripts/check-sme2.sh
    ;;
  *) test_native --label-exclude full "$@" ;;
esac
