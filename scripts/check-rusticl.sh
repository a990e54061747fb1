#!/usr/bin/env bash
# Runs `tandem check-plugin opencl` on a second driver: Debian 13's Rusticl, on the CPU. The driver
# is unpacked into build/rusticl, not installed. Arguments such as --case GLOB go to check-plugin.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

FOLDER=$ROOT/build/rusticl
LIBRARIES=$FOLDER/root/usr/lib/$(uname -m)-linux-gnu

die() {
  echo "check-rusticl.sh: $*" >&2
  exit 1
}

# Runs apt-get on lists and a cache of its own, in which nothing is installed.
private_apt() {
  apt-get -qq -o Dir::Etc::SourceList="$FOLDER/apt/sources.list" \
    -o Dir::Etc::SourceParts=/dev/null -o Dir::State="$FOLDER/apt" \
    -o Dir::State::status=/dev/null -o Dir::Cache="$FOLDER/apt" \
    -o APT::Architectures="$(dpkg --print-architecture)" -o APT::Sandbox::User="$(id -un)" \
    -o Debug::NoLocking=true "$@"
}

debian_mirror() {
  # The format is apt's, not the shell's.
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

fetch_driver() {
  local mirror package
  install_missing debian-archive-keyring
  # A container image often comes without package lists.
  [ -n "$(debian_mirror)" ] || as_root apt-get update -qq
  mirror=$(debian_mirror)
  if [ -z "$mirror" ]; then
    echo "SKIPPED: Rusticl comes from Debian, and apt's sources name no mirror of it"
    exit 0
  fi

  rm -rf "$FOLDER"
  mkdir -p "$FOLDER"/apt/{lists,archives}/partial "$FOLDER/root"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
    >"$FOLDER/apt/sources.list"
  private_apt update --error-on=any
  private_apt install --download-only --no-install-recommends mesa-opencl-icd libclang-common-19-dev
  for package in "$FOLDER"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$FOLDER/root"; done
  rm -r "$FOLDER/apt"

  # The driver has the path of its built-in functions compiled in. A relative one of the same length
  # lets it find them in the folder that it runs in. It looks for Clang's headers beside itself.
  LC_ALL=C sed -i --follow-symlinks 's|/usr/lib/clc/|usr/lib//clc/|g' \
    "$LIBRARIES/libRusticlOpenCL.so.1"
  ln -s llvm-19/lib "$FOLDER/root/usr/lib/lib"
  mkdir "$FOLDER/vendors"
  cp "$FOLDER/root/etc/OpenCL/vendors/rusticl.icd" "$FOLDER/vendors"
}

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
[ -f "$FOLDER/vendors/rusticl.icd" ] || fetch_driver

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
