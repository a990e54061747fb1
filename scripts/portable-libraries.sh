# Builds Tandem's dependencies for an old glibc, from Debian's sources. conda-forge lacks some of
# them for AArch64, and these are the versions that the tests run with. It needs debian.sh.

# fetch_source FOLDER PACKAGE
# Unpacks the source of an installed package's release as FOLDER/PACKAGE.
fetch_source() {
  local folder=$1 package=$2
  [ ! -d "$folder/$package" ] || return 0
  use_own_apt "$folder" deb-src "$(debian_release)" "$(dpkg --print-architecture)"
  (cd "$folder/apt" && "${APT[@]}" source --download-only "$package")
  # apt has checked the files against the signed index.
  dpkg-source --no-check --extract "$folder"/apt/*.dsc "$folder/$package" >/dev/null
  rm -r "$folder/apt"
}

# build_portable_libraries FOLDER COMPILER_PREFIX
# Fills FOLDER/libraries, with the compilers of FOLDER/toolchain.cmake.
build_portable_libraries() {
  local folder=$1 cc=$2-gcc ar=$2-ar prefix=$1/libraries sources=$1/../sources package header
  [ ! -f "$prefix/ready" ] || return 0
  install_missing dpkg-dev
  for package in lib{tbb,fmt,spdlog,protobuf,exif,minizip}-dev zlib1g-dev; do
    fetch_source "$sources" "$package"
  done
  rm -rf "$prefix" "$folder"/lib*-dev
  mkdir -p "$prefix"/{include,lib}
  # One by one, since /usr/include also holds this machine's C library.
  for header in boost CL CLI flatbuffers google libexif minizip nlohmann onnx stb toml++ vk_video \
    vulkan xxhash.h zconf.h zlib.h; do
    ln -s "/usr/include/$header" "$prefix/include"
  done

  # with_cmake PACKAGE TARGET [OPTIONS]
  with_cmake() {
    cmake -G Ninja -S "$sources/$1" -B "$folder/$1" --toolchain "$folder/toolchain.cmake" \
      --install-prefix "$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=Release \
      -DBUILD_SHARED_LIBS=OFF -DCMAKE_POSITION_INDEPENDENT_CODE=ON "${@:3}" >/dev/null
    ninja -C "$folder/$1" -j "$(nproc)" --quiet "$2" >/dev/null
  }
  with_cmake libtbb-dev install -DTBB_TEST=OFF -DTBB_STRICT=OFF -DTBBMALLOC_BUILD=OFF \
    -DTBB_DISABLE_HWLOC_AUTOMATIC_SEARCH=ON
  with_cmake libfmt-dev install -DFMT_TEST=OFF -DFMT_DOC=OFF
  with_cmake libspdlog-dev install -DSPDLOG_FMT_EXTERNAL=ON -DSPDLOG_BUILD_EXAMPLE=OFF \
    -DSPDLOG_BUILD_TESTS=OFF
  with_cmake libprotobuf-dev libprotobuf-lite -Dprotobuf_BUILD_TESTS=OFF -Dprotobuf_WITH_ZLIB=OFF
  cp "$folder/libprotobuf-dev/libprotobuf-lite.a" "$prefix/lib"

  mkdir "$folder/libminizip-dev"
  (cd "$folder/libminizip-dev" &&
    "$cc" -O2 -fPIC -w -DHAVE_UNISTD_H -I "$prefix/include" -c "$sources"/zlib1g-dev/*.c \
      "$sources"/libminizip-dev/{ioapi,unzip}.c && "$ar" rc "$prefix/lib/libminizip.a" ./*.o)

  # It stays a library of its own, which the LGPL lets a user replace.
  touch "$sources/libexif-dev/config.h"
  "$cc" -O2 -fPIC -w -shared -Wl,-soname,libexif.so -DGETTEXT_PACKAGE='"libexif"' \
    -I "$sources/libexif-dev" -I "$prefix/include" "$sources"/libexif-dev/libexif/{,*/}*.c -lm \
    -o "$prefix/lib/libexif.so"
  touch "$prefix/ready"
}
