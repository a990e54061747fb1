#!/usr/bin/env bash
# Cross-builds a Debian package and a wheel for arm64 boards that run this machine's release of
# Debian, into build/arm64-packages. Then it runs each under QEMU, in a root with only what it needs.
#   usage: [BUILD_TYPE=Release] arm64-packages.sh
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source "$ROOT/scripts/debian.sh"
source "$ROOT/scripts/wheels.sh"

PACKAGES=$ROOT/build/arm64-packages
FOLDER=$ROOT/build/arm64
BOARD=$FOLDER/board/root
# The oldest core in use, so that a newer instruction cannot slip in.
EMULATOR=(/qemu-aarch64-static -cpu cortex-a53)

build_packages() {
  rm -rf "$PACKAGES"
  # Debian's own Python, since that is the version on the board.
  PATH=/usr/bin:$PATH python_environment arm64-wheel "$ROOT/scripts/wheel-requirements.txt"
  _PYTHON_HOST_PLATFORM=linux-aarch64 SKBUILD_CMAKE_BUILD_TYPE=${BUILD_TYPE:-Release} \
    build_wheel "$ROOT/build/venv-arm64-wheel/bin/python" "$FOLDER" "$PACKAGES" \
    -DCMAKE_TOOLCHAIN_FILE="$ROOT/cmake/aarch64-linux-gnu.cmake"
  ninja -C "$FOLDER" -j "$(nproc)" --quiet
  # The variable tells dpkg-shlibdeps whose libraries to look among.
  (cd "$FOLDER" && DEB_HOST_ARCH=arm64 cpack -D CPACK_DEBIAN_PACKAGE_ARCHITECTURE=arm64) \
    >"$FOLDER/cpack.log" 2>&1 || { cat "$FOLDER/cpack.log"; return 1; }
  mv "$FOLDER"/tandem_*_arm64.deb "$PACKAGES"
}

# make_board PACKAGE...
make_board() {
  unpack_debian "$FOLDER/board" "$(debian_release)" arm64 "$@"
  cp "$(command -v qemu-aarch64-static)" "$BOARD"
}

try_debian_package() {
  local needed
  read -ra needed <<<"$(dpkg-deb --field "$PACKAGES"/*.deb Depends | sed 's/([^)]*)//g; s/,//g')"
  make_board "${needed[@]}"
  dpkg-deb --extract "$PACKAGES"/*.deb "$BOARD"
  # A program finds its plugins through this link. Mounting /proc would need more rights.
  mkdir -p "$BOARD/proc/self"
  ln -s /usr/bin/tandem "$BOARD/proc/self/exe"
  as_root chroot "$BOARD" "${EMULATOR[@]}" /usr/bin/tandem run lenet5 \
    /usr/share/tandem/lenet5/samples/bag.png --top 1 | grep Bag || die "the package missed the bag"
}

try_wheel() {
  make_board python3 libstdc++6
  try_wheel_in_root "$BOARD" "$PACKAGES"/*.whl "${EMULATOR[@]}" /usr/bin/python3
}

install_for_aarch64
install_missing libpython3-dev:arm64 qemu-user-static dpkg-dev file
build_packages >&2
try_debian_package >&2
try_wheel >&2
ls -d "$PACKAGES"/*
