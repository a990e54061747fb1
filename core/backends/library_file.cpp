#include "backends/library_file.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/file.hpp"

namespace tandem::backends {
namespace {

void require_range(const InputFile& file, std::uint64_t offset, std::uint64_t bytes) {
  if (offset <= file.size() && bytes <= file.size() - offset) return;
  fail("is cut short: it has {} bytes and needs at least {}; copy or build it again", file.size(),
       offset + bytes);
}

template <class Header>
Header read_elf_header(const InputFile& file, std::uint64_t offset) {
  Header header{};
  require_range(file, offset, sizeof header);
  file.read(offset, std::as_writable_bytes(std::span(&header, 1)));
  return header;
}

/// As far as the file goes.
bool starts_as_elf64(const InputFile& file) {
  constexpr unsigned char kStart[] = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB};
  std::byte start[sizeof kStart]{};
  const std::size_t length = std::min<std::uint64_t>(sizeof start, file.size());
  file.read(0, {start, length});
  return std::memcmp(start, kStart, length) == 0;
}

}  // namespace

void require_whole_library(const std::filesystem::path& file) {
  const InputFile library(file);
  if (!starts_as_elf64(library)) return;
  const auto header = read_elf_header<Elf64_Ehdr>(library, 0);
  // Linkers put the section headers last, so they tell the whole length. They may be stripped.
  if (header.e_shoff != 0 && header.e_shstrndx != SHN_UNDEF && header.e_shstrndx < header.e_shnum) {
    require_range(library, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    const auto names = read_elf_header<Elf64_Shdr>(
        library, header.e_shoff + header.e_shstrndx * sizeof(Elf64_Shdr));
    // A download that reserves its space first leaves zeros where it stopped.
    if (names.sh_type == SHT_NULL) fail("is cut short: its end is blank; copy or build it again");
  }
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    const auto segment =
        read_elf_header<Elf64_Phdr>(library, header.e_phoff + index * sizeof(Elf64_Phdr));
    if (segment.p_type == PT_LOAD) require_range(library, segment.p_offset, segment.p_filesz);
  }
}

}  // namespace tandem::backends
