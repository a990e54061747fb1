#!/usr/bin/env bash
# Runs `tandem check-plugin opencl` on a second driver: Debian 13's Rusticl, on the CPU. The driver
# is unpacked into build/rusticl, not installed. Arguments such as --case GLOB go to check-plugin.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source "$(dirname "$0")/mesa.sh"

FOLDER=$ROOT/build/rusticl
LIBRARIES=$FOLDER/root/usr/lib/$(uname -m)-linux-gnu

# The driver needs its own release's C library, and so a copy of tandem with that release's loader.
run_tandem() {
  mkdir -p "$FOLDER/bin"
  ln -sfn ../lib "$FOLDER/lib"
  patchelf --set-interpreter "$LIBRARIES"/ld-linux-*.so.? --output "$FOLDER/bin/tandem" \
    "$ROOT/build/bin/tandem"
  chmod +x "$FOLDER/bin/tandem"
  env --chdir="$FOLDER/root" LD_LIBRARY_PATH="$LIBRARIES" OCL_ICD_VENDORS="$FOLDER/vendors" \
    RUSTICL_ENABLE=llvmpipe "$FOLDER/bin/tandem" "$@"
}

install_missing patchelf
unpack_mesa "$FOLDER" "$(dpkg --print-architecture)"

# A kernel that the driver miscompiles gives way to another with a warning, or has its layer
# declined, so both fail the run. Without the cache, every kernel is built and checked now.
# The exceptions are what the plugin has no kernel for on any driver.
run_tandem check-plugin opencl --plugin-option cache=false --timeout 300 \
  --require '*' --require '!*/type-*' --require '!*/Mod/*' --require '!*/TopK/*' \
  --require '!*/ScatterElements/*' \
  --require '!*/CumSum/*' --require '!*/CumProd/*' --require '!*/*Recurrence/*' \
  --require '!*/DynamicQuantizeLinear/*' --require '!*/RoiAlign/*' --require '!*/BitCast/*' \
  --require '!*+bf16' --require '!*/depthwise*+gemm' "$@" 2>&1 | tee "$FOLDER/report.txt"
grep -q '(rusticl)' "$FOLDER/report.txt" || die "the device that was checked is not Rusticl"
! grep -i warning "$FOLDER/report.txt" >&2 || die "the plugin gave these warnings"
