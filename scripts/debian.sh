# Unpacks packages of other Debian releases, and installs nothing. It needs setup.sh.

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

debian_mirror() {
  # The format is apt's, not the shell's.
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# unpack_debian FOLDER SUITE ARCHITECTURE PACKAGE...
# Empties the folder, and fills FOLDER/root with those packages and all that they depend on.
unpack_debian() {
  local folder=$1 suite=$2 architecture=$3 mirror package
  install_missing debian-archive-keyring
  # A container image often comes without package lists.
  [ -n "$(debian_mirror)" ] || as_root apt-get update -qq
  mirror=$(debian_mirror)
  if [ -z "$mirror" ]; then
    echo "SKIPPED: this needs packages of Debian, and apt's sources name no mirror of it"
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
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" \
    >"$folder/apt/sources.list"
  "${apt[@]}" update --error-on=any
  "${apt[@]}" install --download-only --no-install-recommends "${@:4}"
  for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$folder/root"; done
  rm -r "$folder/apt"
  ln -s usr/lib "$folder/root/lib"
}
