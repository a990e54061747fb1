# Shared by run.sh, test.sh and .ci/run: installs what is missing, and builds.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Relative paths let the cache serve any checkout.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$ROOT} CCACHE_NOHASHDIR=true

BUILD_PACKAGES=(g++ cmake ninja-build ccache
  libboost-dev libtbb-dev libspdlog-dev libfmt-dev libcli11-dev libtomlplusplus-dev
  nlohmann-json3-dev libprotobuf-dev protobuf-compiler libonnx-dev libflatbuffers-dev
  flatbuffers-compiler libxxhash-dev libstb-dev libexif-dev libminizip-dev ocl-icd-opencl-dev
  pocl-opencl-icd libvulkan-dev glslang-tools)

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Prints nothing on standard output, which belongs to the program that runs afterwards.
install_missing() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. Needed: $*" >&2
    return
  fi
  for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing as root: ${missing[*]}" >&2
  as_root apt-get update -qq >&2
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Makes build/venv-NAME from a requirements file, and again when that changes.
python_environment() {
  local folder=$ROOT/build/venv-$1 requirements=$2
  cmp -s "$requirements" "$folder/requirements.txt" && return
  install_missing python3-venv
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet --requirement "$requirements" >&2
  cp "$requirements" "$folder/requirements.txt"
}

# [BUILD_QUIETLY=1] [BUILD_TARGET=NAME] build PRESET [CMAKE OPTIONS]
# Shows CMake's configuring only when that fails.
build() {
  local preset=$1 folder=$ROOT/build
  shift
  [ "$preset" = default ] || folder+=/$preset
  mkdir -p "$folder"
  if [ $# -gt 0 ] || [ ! -f "$folder/build.ninja" ]; then
    (cd "$ROOT" && cmake --preset "$preset" "$@") >"$folder/configure.log" 2>&1 ||
      { cat "$folder/configure.log" >&2; return 1; }
    sed -n 's/^-- Left out/Left out/p' "$folder/configure.log" >&2
  fi
  ninja -C "$folder" -j "$(nproc)" ${BUILD_QUIETLY:+--quiet} "${BUILD_TARGET:-all}" >&2
}

run_tests() {
  local folder=$1
  shift
  ctest --test-dir "$ROOT/$folder" -j "$(nproc)" --output-on-failure --no-tests=error "$@"
}

# What the preset aarch64 needs on another machine.
install_for_aarch64() {
  as_root dpkg --add-architecture arm64
  install_missing g++-aarch64-linux-gnu qemu-user \
    {libtbb,libspdlog,libfmt,libprotobuf,libexif,libminizip}-dev:arm64
}
