// What the three workers share. Each runs layers under QEMU, and marks one run of each in its log.
// usage: WORKER f32|f16|int8 FOLDER "NAME HEIGHT WIDTH INPUTS OUTPUTS TAPS STRIDE GROUPS"...
#pragma once

#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

// As in layers.py.
inline constexpr int kInputZero = -5;
inline constexpr int kOutputZero = -128;
inline constexpr float kWeightScale = 1.F / 64;

inline void require(bool holds, const std::string& otherwise) {
  if (holds) return;
  std::printf("error: %s\n", otherwise.c_str());
  std::exit(1);
}

struct Code {
  size_t start;
  size_t size;
  const char* file;
};

/// Tandem's core is left out, since it works once for a whole network and not for each layer.
inline bool is_counted(const char* file) {
  for (const char* name :
       {"/neon.", "/libarm_compute.", "/libXNNPACK.", "/libpthreadpool.", "/libc."}) {
    if (std::strstr(file, name) != nullptr) return true;
  }
  return false;
}

inline std::vector<Code> counted_code() {
  std::vector<Code> all;
  const auto add = [](dl_phdr_info* object, size_t, void* to) {
    for (int i = 0; i < object->dlpi_phnum && is_counted(object->dlpi_name); ++i) {
      const auto& part = object->dlpi_phdr[i];
      if (part.p_type != PT_LOAD || (part.p_flags & PF_X) == 0) continue;
      static_cast<std::vector<Code>*>(to)->push_back(
          {object->dlpi_addr + part.p_vaddr, part.p_memsz, object->dlpi_name});
    }
    return 0;
  };
  dl_iterate_phdr(add, &all);
  return all;
}

/// It goes past the C library, whose blocks would count.
inline long system_call(long number, size_t first, size_t second, size_t third) {
  long result = 0;
  asm volatile("mov x0, %1; mov x1, %2; mov x2, %3; mov x8, %4; svc 0; mov %0, x0"
               : "=r"(result)
               : "r"(first), "r"(second), "r"(third), "r"(number)
               : "x0", "x1", "x2", "x8", "memory");
  return result;
}

inline void write_to_log(std::string_view text) {
  system_call(SYS_write, STDERR_FILENO, reinterpret_cast<size_t>(text.data()), text.size());
}

/// QEMU lists a block only when it translates it. It forgets code that becomes writable.
inline void discard_translations(const std::vector<Code>& all) {
  const auto page = static_cast<size_t>(getpagesize());
  for (const Code& code : all) {
    const size_t lead = code.start % page;
    for (const int access : {PROT_READ | PROT_EXEC | PROT_WRITE, PROT_READ | PROT_EXEC}) {
      if (system_call(SYS_mprotect, code.start - lead, lead + code.size, access) != 0)
        require(false, std::string("cannot change the protection of ") + code.file);
    }
  }
}

struct Layer {
  std::string precision;
  std::string stem;  ///< Of its files.
  unsigned height = 0, width = 0, inputs = 0, outputs = 0, taps = 0, stride = 0, groups = 0;

  unsigned output_size(unsigned size) const { return (size - 1) / stride + 1; }
  size_t output_bytes() const {
    const size_t bytes = precision == "f32" ? 4 : precision == "f16" ? 2 : 1;
    return bytes * output_size(height) * output_size(width) * outputs;
  }

  std::vector<char> read(const char* suffix) const {
    std::FILE* file = std::fopen((stem + suffix).c_str(), "rb");
    require(file != nullptr && std::fseek(file, 0, SEEK_END) == 0, "cannot open " + stem + suffix);
    std::vector<char> bytes;
    constexpr size_t kOverread = 64;  // XNNPACK reads past the end.
    bytes.reserve(static_cast<size_t>(std::ftell(file)) + kOverread);
    bytes.resize(static_cast<size_t>(std::ftell(file)));
    std::rewind(file);
    require(std::fread(bytes.data(), bytes.size(), 1, file) == 1, "cannot read " + stem + suffix);
    std::fclose(file);
    return bytes;
  }

  void write_output(const void* data, size_t bytes) const {
    std::FILE* file = std::fopen((stem + ".output").c_str(), "wb");
    require(file != nullptr && std::fwrite(data, bytes, 1, file) == 1 && std::fclose(file) == 0,
            "cannot write " + stem + ".output");
  }

  template <class Run>
  void count(const Run& run) const {
    const std::vector<Code> code = counted_code();
    discard_translations(code);
    write_to_log("@begin\n");
    run();
    write_to_log("@end\n");
  }
};

/// Also prints the core that the library takes itself to be on, and where the counted code lies.
template <class Body>
void for_each_layer(int argc, char** argv, const std::string& core, const Body& body) {
  require(argc > 3, "too few arguments");
  std::printf("core %s\n", core.c_str());
  for (int i = 3; i < argc; ++i) {
    Layer layer{argv[1], argv[2]};
    char name[64];
    require(
        std::sscanf(argv[i], "%63s %u %u %u %u %u %u %u", name, &layer.height, &layer.width,
                    &layer.inputs, &layer.outputs, &layer.taps, &layer.stride, &layer.groups) == 8,
        std::string("not a layer: ") + argv[i]);
    layer.stem.append("/").append(name);
    body(layer);
  }
  for (const Code& code : counted_code())
    std::printf("code %#zx %#zx %s\n", code.start, code.size, code.file);
}
