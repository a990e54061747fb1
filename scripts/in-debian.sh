#!/usr/bin/env bash
# Runs a command in a copy of the working tree, in a minimal root of a release of Debian. The root
# is kept in build/debian-SUITE, so a second run rebuilds only what has changed.
#   usage: in-debian.sh SUITE COMMAND...
set -euo pipefail
source "$(dirname "$0")/setup.sh"
source "$ROOT/scripts/debian.sh"

[ $# -gt 1 ] || die "name a release, such as trixie, and a command"
GUEST=$ROOT/build/debian-$1

if [ ! -f "$GUEST/ready" ]; then
  install_missing debootstrap debian-archive-keyring
  find_debian_mirror
  as_root rm -rf "$GUEST"
  as_root debootstrap --variant=minbase --include=ca-certificates "$1" "$GUEST" "$MIRROR" >/dev/null
  # It reaches the network as this machine does.
  as_root cp -L /etc/hosts /etc/resolv.conf "$GUEST/etc"
  as_root cp -rT /usr/local/share/ca-certificates "$GUEST/usr/local/share/ca-certificates"
  as_root chroot "$GUEST" update-ca-certificates >/dev/null
  as_root touch "$GUEST/ready"
fi

install_missing rsync
as_root rsync --recursive --links --perms --checksum --delete --filter=':- .gitignore' \
  "$ROOT/" "$GUEST/tandem"

# The mounts end with the command. Of the environment, it gets only the choice of compilers and pip's
# certificates.
# shellcheck disable=SC2016
as_root unshare --mount sh -ec '
  for folder in dev proc sys; do mount --rbind "/$folder" "$0/$folder"; done
  exec chroot "$0" env --ignore-environment --chdir=/tandem "$@"' "$GUEST" \
  HOME=/root PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PIP_CERT=/etc/ssl/certs/ca-certificates.crt \
  ${CI:+CI=true} ${CC:+"CC=$CC"} ${CXX:+"CXX=$CXX"} "${@:2}"
