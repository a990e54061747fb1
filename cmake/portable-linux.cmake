# Compiles for glibc 2.28 with conda-forge's GCC. scripts/portable-wheels.sh includes this from a
# toolchain file that names the processor, and that lies beside `compiler` and `libraries`.
cmake_path(GET CMAKE_PARENT_LIST_FILE PARENT_PATH _folder)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_C_COMPILER ${_folder}/compiler/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${_folder}/compiler/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

set(CMAKE_FIND_ROOT_PATH ${_folder}/libraries)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
list(PREPEND CMAKE_PREFIX_PATH ${_folder}/libraries)
set(Boost_NO_BOOST_CMAKE ON)
# Tandem needs only the lite library, but CMake's module insists on the full one.
set(Protobuf_LIBRARY ${_folder}/libraries/lib/libprotobuf-lite.a CACHE FILEPATH "")

# A system of that age has a libstdc++ without C++20, and keeps these parts of glibc apart.
# libgcc stays shared: glibc unwinds a thread with it when Python ends that thread.
foreach(_kind IN ITEMS EXE SHARED MODULE)
  set(CMAKE_${_kind}_LINKER_FLAGS_INIT "-static-libstdc++ -pthread -Wl,-z,noexecstack")
endforeach()
# Its arithmetic comes from the static library, since an old shared one lacks the newer functions.
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "-ldl -lrt -lgcc")
