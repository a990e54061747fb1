#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. With --full, adds the long runs and the
# comparisons with other frameworks, which download PyTorch. Other arguments go to CTest.
set -euo pipefail
source "$(dirname "$0")/scripts/setup.sh"

install_missing "${BUILD_PACKAGES[@]}" catch2 libonnx-testdata oclgrind pkg-config git file \
  dpkg-dev locales python3 mesa-vulkan-drivers vulkan-validationlayers
build default -DTANDEM_BUILD_TESTS=ON ${CI:+-DTANDEM_WARNINGS_AS_ERRORS=ON}

if [ "${1:-}" != --full ]; then
  run_tests build --label-exclude full "$@"
  exit
fi
shift
install_missing dataset-fashion-mnist
run_tests build "$@"
python_environment tests "$ROOT/tests/python/requirements.txt"
cd "$ROOT"
build/venv-tests/bin/pytest -ra tests/python
