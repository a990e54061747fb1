#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tandem command with these arguments.
# With none, that runs the embedded example.
set -euo pipefail
source "$(dirname "$0")/scripts/setup.sh"

install_missing "${BUILD_PACKAGES[@]}"
if [ -x "$ROOT/build/bin/tandem" ]; then
  BUILD_QUIETLY=1 build default
else
  build default -DTANDEM_BUILD_TESTS=OFF
fi
exec "$ROOT/build/bin/tandem" "$@"
