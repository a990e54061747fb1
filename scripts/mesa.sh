# Shared by check-rusticl.sh and check-boards.sh: unpacks Debian 13's Mesa, and installs nothing.

source "$ROOT/scripts/debian.sh"

# unpack_mesa FOLDER ARCHITECTURE [PACKAGE...]
# Fills FOLDER/root with Rusticl and those packages, and FOLDER/vendors with Rusticl's ICD file.
unpack_mesa() {
  local folder=$1 architecture=$2
  [ ! -f "$folder/vendors/rusticl.icd" ] || return 0
  unpack_debian "$folder" trixie "$architecture" mesa-opencl-icd libclang-common-19-dev "${@:3}"

  # Rusticl has the path of its built-in functions compiled in. A relative one of the same length
  # lets it find them in the folder that it runs in. It looks for Clang's headers beside itself.
  LC_ALL=C sed -i --follow-symlinks 's|/usr/lib/clc/|usr/lib//clc/|g' \
    "$folder"/root/usr/lib/*/libRusticlOpenCL.so.1
  ln -s llvm-19/lib "$folder/root/usr/lib/lib"
  mkdir "$folder/vendors"
  cp "$folder/root/etc/OpenCL/vendors/rusticl.icd" "$folder/vendors"
}
