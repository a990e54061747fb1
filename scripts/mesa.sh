# Shared by check-rusticl.sh and check-boards.sh: unpacks Debian 13's Mesa, and installs nothing.

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

debian_mirror() {
  # The format is apt's, not the shell's.
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# unpack_mesa FOLDER ARCHITECTURE [PACKAGE...]
# Fills FOLDER/root with Rusticl and those packages, and FOLDER/vendors with Rusticl's ICD file.
unpack_mesa() {
  local folder=$1 architecture=$2 mirror package
  [ ! -f "$folder/vendors/rusticl.icd" ] || return 0
  install_missing debian-archive-keyring
  # A container image often comes without package lists.
  [ -n "$(debian_mirror)" ] || as_root apt-get update -qq
  mirror=$(debian_mirror)
  if [ -z "$mirror" ]; then
    echo "SKIPPED: Mesa comes from Debian, and apt's sources name no mirror of it"
    exit 0
  fi

  # It has lists and a cache of its own, in which nothing is installed.
  local apt=(apt-get -qq -o Dir::Etc::SourceList="$folder/apt/sources.list"
    -o Dir::Etc::SourceParts=/dev/null -o Dir::State="$folder/apt"
    -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt"
    -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
  rm -rf "$folder"
  mkdir -p "$folder"/apt/{lists,archives}/partial "$folder/root"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
    >"$folder/apt/sources.list"
  "${apt[@]}" update --error-on=any
  "${apt[@]}" install --download-only --no-install-recommends \
    mesa-opencl-icd libclang-common-19-dev "${@:3}"
  for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$folder/root"; done
  rm -r "$folder/apt"
  ln -s usr/lib "$folder/root/lib"

  # Rusticl has the path of its built-in functions compiled in. A relative one of the same length
  # lets it find them in the folder that it runs in. It looks for Clang's headers beside itself.
  LC_ALL=C sed -i --follow-symlinks 's|/usr/lib/clc/|usr/lib//clc/|g' \
    "$folder"/root/usr/lib/*/libRusticlOpenCL.so.1
  ln -s llvm-19/lib "$folder/root/usr/lib/lib"
  mkdir "$folder/vendors"
  cp "$folder/root/etc/OpenCL/vendors/rusticl.icd" "$folder/vendors"
}
