#!/usr/bin/env bash
# Loads models on Debian 13's drivers for the GPUs of Arm boards. They run under QEMU, over Mesa's
# stand-ins for the hardware, and so compile every kernel but execute none.
#   usage: [CHIPS=...] [APIS=...] [PRECISIONS=...] [TANDEM=ARM64_PROGRAM] check-boards.sh MODEL...
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source "$(dirname "$0")/mesa.sh"

FOLDER=$ROOT/build/boards
LIBRARIES=$FOLDER/root/usr/lib/aarch64-linux-gnu

# Mesa's name for the kernel's driver, its name for the Vulkan driver, what the device's name must
# match, and the setting that chooses the chip.
declare -A KNOWN_CHIPS=(
  [mali-g52]="panfrost panfrost Mali-G52 PAN_GPU_ID=7212"
  [mali-g610]="panfrost panfrost Mali-G610 PAN_GPU_ID=a867"
  [adreno-618]="freedreno freedreno 618 FD_GPU_ID=618"
  [adreno-740]="freedreno freedreno 740 FD_GPU_ID=740"
  [v3d]="v3d broadcom V3D.7.1")

build_for_arm64() {
  install_for_aarch64
  install_missing "${BUILD_PACKAGES[@]}"
  cmake -S "$ROOT" --preset aarch64 -B "$FOLDER-build" -DTANDEM_BUILD_TESTS=OFF \
    -DTANDEM_BUILD_OPENCL=ON -DTANDEM_BUILD_VULKAN=ON >/dev/null
  ninja -C "$FOLDER-build" tandem_command tandem_plugins
  TANDEM=$FOLDER-build/bin/tandem
}

# on_chip CHIP API [ARGUMENTS OF TANDEM]
on_chip() {
  local driver vulkan setting shims vendors=$FOLDER/none
  read -r driver vulkan _ setting <<<"${KNOWN_CHIPS[$1]}"
  shims=$LIBRARIES/lib${driver}_noop_drm_shim.so
  [ "$1" != v3d ] || shims=$FOLDER/v3d_71.so:$shims
  [ "$2" != opencl ] || shims=$FOLDER/for_rusticl.so:$shims
  # Rusticl takes long to start.
  [ "$2" != opencl ] || vendors=$FOLDER/vendors
  # A later core would have pointer authentication, which Debian 13 uses and QEMU is very slow at.
  env --chdir="$FOLDER/root" ${setting:+"$setting"} XDG_CACHE_HOME="$FOLDER/cache" \
    VK_DRIVER_FILES="$FOLDER/root/usr/share/vulkan/icd.d/${vulkan}_icd.json" NODEVICE_SELECT=1 \
    PAN_I_WANT_A_BROKEN_VULKAN_DRIVER=1 OCL_ICD_VENDORS="$vendors" RUSTICL_ENABLE="$driver" \
    qemu-aarch64 -cpu cortex-a72 -L "$FOLDER/root" -E LD_LIBRARY_PATH="$LIBRARIES" \
    -E LD_PRELOAD="$shims" "$TANDEM" "${@:3}"
}

# require_device CHIP API
require_device() {
  local name devices
  read -r _ _ name _ <<<"${KNOWN_CHIPS[$1]}"
  devices=$(on_chip "$1" "$2" devices 2>&1)
  grep -q "$2:0 .*by default .*$name" <<<"$devices" || die "$2 does not offer $1: $devices"
}

# load CHIP API PRECISION MODEL
load() {
  local report=$FOLDER/report.txt
  SECONDS=0
  on_chip "$1" "$2" bench "$4" --devices "$2" --precision "$3" --runs 1 --warmup 0 --verbose \
    --plugin-option "$2.check=false" >"$report" 2>&1 || die "$* failed: $(tail -n 5 "$report")"
  ! grep '^tandem: warning' "$report" | grep -v 'has random weights' >&2 ||
    die "$* gave these warnings"
  echo "$1 $2 $3 $(basename "$4"): $(grep -c 'cache miss: built' "$report") kernels built, $SECONDS s"
}

[ $# -gt 0 ] || die "name the models to load"
install_missing g++-aarch64-linux-gnu qemu-user
unpack_mesa "$FOLDER" arm64 mesa-drm-shim mesa-vulkan-drivers libvulkan1
for shim in v3d_71 for_rusticl; do
  aarch64-linux-gnu-gcc -shared -fPIC -D_GNU_SOURCE -o "$FOLDER/$shim.so" "$ROOT/tests/boards/$shim.c"
done
[ -n "${TANDEM:-}" ] || build_for_arm64
TANDEM=$(realpath "$TANDEM")

# The models share a cache, so each distinct kernel is built once for each chip.
for chip in ${CHIPS:-${!KNOWN_CHIPS[*]}}; do
  [ -v "KNOWN_CHIPS[$chip]" ] || die "'$chip' is none of ${!KNOWN_CHIPS[*]}"
  for api in ${APIS:-vulkan}; do
    require_device "$chip" "$api"
    for precision in ${PRECISIONS:-f32}; do
      for model; do
        [ ! -e "$model" ] || model=$(realpath "$model")
        load "$chip" "$api" "$precision" "$model"
      done
    done
  done
done
