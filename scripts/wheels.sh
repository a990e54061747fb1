# Shared by the scripts that build wheels. It needs setup.sh.

install_missing "${BUILD_PACKAGES[@]}" patchelf
python_environment wheel "$ROOT/scripts/wheel-requirements.txt"
WHEEL_TOOLS=$ROOT/build/venv-wheel/bin

# The libraries and headers whose code ends up in every wheel.
BUNDLED_PACKAGES='libtbb-dev;libspdlog-dev;libfmt-dev;libprotobuf-dev;libexif-dev;libminizip-dev'
BUNDLED_PACKAGES+=';libcli11-dev;libtomlplusplus-dev;nlohmann-json3-dev;libflatbuffers-dev'
BUNDLED_PACKAGES+=';libxxhash-dev;libstb-dev'

# [WHEEL_LIBRARIES=FOLDER] build_wheel PYTHON BUILD_FOLDER OUTPUT [CMAKE OPTIONS]
# That Python's environment must hold wheel-requirements.txt. The libraries are copied in.
build_wheel() {
  local python=$1 folder=$2 wheels=$3 option settings=()
  for option in "${@:4}" "-DTANDEM_BUNDLED_PACKAGES=$BUNDLED_PACKAGES" \
    ${CI:+-DTANDEM_WARNINGS_AS_ERRORS=ON}; do
    settings+=("--config-settings=cmake.define.${option#-D}")
  done
  rm -rf "$folder/raw"
  CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
    CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache SKBUILD_BUILD_DIR=$folder \
    "$python" -m pip wheel --quiet --no-deps --no-build-isolation "${settings[@]}" \
    --wheel-dir "$folder/raw" "$ROOT"
  env ${WHEEL_LIBRARIES:+"LD_LIBRARY_PATH=$WHEEL_LIBRARIES"} "$WHEEL_TOOLS/auditwheel" repair \
    --wheel-dir "$wheels" "$folder"/raw/*.whl 2>"$folder/repair.log" ||
    { cat "$folder/repair.log" >&2; return 1; }
}

# try_wheel_in_root ROOT_FOLDER WHEEL COMMAND...
# Installs the wheel and NumPy into ROOT_FOLDER/site. The command starts that root's Python.
try_wheel_in_root() {
  local root=$1 wheel=$2 python_tag platforms
  IFS=- read -r _ _ python_tag _ platforms <<<"$(basename "$wheel" .whl)"
  local architecture=${platforms##*[0-9]_[0-9][0-9]_}
  rm -rf "$root/site"
  "$WHEEL_TOOLS/pip" install --quiet --no-compile --target "$root/site" --only-binary :all: \
    --python-version "${python_tag#cp}" --platform "${platforms##*.}" \
    --platform="manylinux"{_2_28,2014}"_$architecture" "$wheel"
  cp "$ROOT/tests/package/installed.py" "$root/site"
  as_root chroot "$root" "${@:3}" -B /site/installed.py
}
