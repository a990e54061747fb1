#!/usr/bin/env bash
# Runs `tandem check-plugin neon` on its SME2 kernels, under the QEMU of Debian unstable. That is
# unpacked into build/qemu, not installed. Arguments such as --case GLOB go to check-plugin.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source "$ROOT/scripts/debian.sh"

install_for_aarch64
BUILD_TARGET=tandem_command build aarch64
BUILD_TARGET=tandem_plugins build aarch64
qemu=$ROOT/build/qemu/root/usr/bin/qemu-aarch64
[ -x "$qemu" ] || unpack_debian "$ROOT/build/qemu" sid "$(dpkg --print-architecture)" qemu-user

# The plugin takes only vectors of 64 bytes.
tandem=("$qemu" -cpu 'max,sme-default-vector-length=64' "$ROOT/build/aarch64/bin/tandem")
"${tandem[@]}" devices --plugin-option cpu.isa=sme2 | grep 'sme2 kernels' ||
  die "the plugin did not choose SME2"
[ $# -gt 0 ] || set -- --case 'edges/Conv/*' --case 'edges/Gemm/*' --case 'edges/MatMul/*' \
  --case 'edges/Q*' --case 'edges/Graphs/*' --case 'edges/*16'
"${tandem[@]}" check-plugin neon --plugin-option isa=sme2 "$@"
