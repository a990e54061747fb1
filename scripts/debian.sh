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

debian_release() { (source /etc/os-release && echo "$VERSION_CODENAME"); }

# Sets MIRROR, or ends the script if there is none.
find_debian_mirror() {
  # A container image often comes without package lists.
  [ -n "$(debian_mirror)" ] || as_root apt-get update -qq
  MIRROR=$(debian_mirror)
  if [ -z "$MIRROR" ]; then
    echo "SKIPPED: this needs packages of Debian, and apt's sources name no mirror of it"
    exit 0
  fi
}

# use_own_apt FOLDER deb|deb-src SUITE ARCHITECTURE
# Sets APT to a command with lists and a cache in FOLDER/apt, for which nothing is installed.
use_own_apt() {
  local folder=$1 kind=$2 suite=$3 architecture=$4
  install_missing debian-archive-keyring
  find_debian_mirror
  APT=(apt-get -qq -o Dir::Etc::SourceList="$folder/apt/sources.list"
    -o Dir::Etc::SourceParts=/dev/null -o Dir::State="$folder/apt"
    -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt"
    -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
  mkdir -p "$folder"/apt/{lists,archives}/partial
  echo "$kind [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $MIRROR $suite main" \
    >"$folder/apt/sources.list"
  "${APT[@]}" update --error-on=any
}

# unpack_debian FOLDER SUITE ARCHITECTURE PACKAGE...
# Empties the folder, and fills FOLDER/root with those packages and all that they depend on.
unpack_debian() {
  local folder=$1 package
  rm -rf "$folder"
  use_own_apt "$folder" deb "$2" "$3"
  "${APT[@]}" install --download-only --no-install-recommends "${@:4}"
  mkdir -p "$folder/root/usr/lib"
  # Debian 12's packages still name /lib.
  ln -s usr/lib "$folder/root/lib"
  for package in "$folder"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink -C "$folder/root"
  done
  rm -r "$folder/apt"
}
