#!/usr/bin/env bash
# Builds wheels for glibc 2.28 and each CPython into build/portable-wheels, with conda-forge's
# compilers. Then it runs the oldest Python's wheel in a root that has nothing but that glibc.
#   usage: [PYTHONS='3.10 3.11'] portable-wheels.sh [x86_64] [aarch64]
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source "$ROOT/scripts/debian.sh"
command -v micromamba >/dev/null || die "it needs micromamba, to get compilers from conda-forge"
source "$ROOT/scripts/wheels.sh"
source "$ROOT/scripts/portable-libraries.sh"

read -ra VERSIONS <<<"${PYTHONS:-3.10 3.11 3.12 3.13 3.14 3.15}"
WORK=$ROOT/build/portable
WHEELS=$ROOT/build/portable-wheels
declare -A CONDA_PLATFORMS=([x86_64]=linux-64 [aarch64]=linux-aarch64)

# conda_environment FOLDER ARGUMENTS OF MICROMAMBA
conda_environment() {
  [ ! -f "$1/ready" ] || return 0
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
  touch "$1/ready"
}

# build_for ARCHITECTURE
build_for() {
  local platform=${CONDA_PLATFORMS[$1]} folder=$WORK/$1 version
  conda_environment "$folder/compiler" "gxx_impl_$platform=14" "sysroot_$platform=2.28"
  # The compiler would make every binary look for libraries in its own folder.
  find "$folder/compiler/lib/gcc" -name specs -exec sed -i 's|-rpath /[^ }]*||' {} +
  cat >"$folder/toolchain.cmake" <<-END
	set(CMAKE_SYSTEM_PROCESSOR $1)
	include("$ROOT/cmake/portable-linux.cmake")
	END
  build_portable_libraries "$folder" "$folder/compiler/bin/$1-conda-linux-gnu"
  for version in "${VERSIONS[@]}"; do
    # Its headers serve both architectures.
    conda_environment "$WORK/python-$version" "python=$version" pip
    "$WORK/python-$version/bin/python" -m pip install --quiet --root-user-action ignore \
      --requirement "$ROOT/scripts/wheel-requirements.txt"
    _PYTHON_HOST_PLATFORM=linux-$1 WHEEL_LIBRARIES=$folder/libraries/lib \
      build_wheel "$WORK/python-$version/bin/python" "$folder/build" "$WHEELS" \
      -DCMAKE_TOOLCHAIN_FILE="$folder/toolchain.cmake"
    # auditwheel names the oldest glibc that the binaries allow.
    compgen -G "$WHEELS/*-cp${version/./}-*manylinux_2_2[0-8]_$1.whl" >/dev/null ||
      die "the wheel for Python $version on $1 needs a later glibc than 2.28"
  done
}

# try_on_old_glibc ARCHITECTURE
try_on_old_glibc() {
  local root=$WORK/$1/old-root emulator=()
  conda_environment "$root/python" --platform "${CONDA_PLATFORMS[$1]}" "python=${VERSIONS[0]}" libstdcxx
  cp -aT "$WORK/$1/compiler/$1-conda-linux-gnu/sysroot" "$root"
  # Every Linux has these two, and NumPy needs the first.
  cp -a "$root"/python/lib/lib{stdc++,gcc_s}.so.* "$root/lib64"
  # It stands for the device, from which libstdc++ takes a seed.
  mkdir -p "$root/dev"
  head -c 4096 /dev/urandom >"$root/dev/urandom"
  if [ "$1" != "$(uname -m)" ]; then
    install_missing qemu-user-static
    cp "$(command -v "qemu-$1-static")" "$root/qemu"
    emulator=(/qemu)
  fi
  try_wheel_in_root "$root" "$WHEELS"/*-"cp${VERSIONS[0]/./}"-*_"$1".whl "${emulator[@]}" \
    /python/bin/python
}

[ $# -gt 0 ] || set -- x86_64 aarch64
for architecture; do
  [ -v "CONDA_PLATFORMS[$architecture]" ] || die "'$architecture' is neither x86_64 nor aarch64"
  rm -f "$WHEELS"/*_"$architecture".whl
  build_for "$architecture" >&2
  try_on_old_glibc "$architecture" >&2
  ls "$WHEELS"/*_"$architecture".whl
done
