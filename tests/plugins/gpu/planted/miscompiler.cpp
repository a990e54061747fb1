// Preloaded, this makes any OpenCL or Vulkan driver mix up two fields of a job, as a compiler that
// lays a struct out wrongly would. It reads the environment for each kernel:
//   MISCOMPILE         the two fields, parted by a blank
//   MISCOMPILE_IN      only in kernels that have this function
//   MISCOMPILE_NOT_IN  and not this one
// It also counts submissions.
#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace {

std::atomic<int> submissions;

using Fields = std::pair<std::string, std::string>;

/// Both a source and SPIR-V spell a function's name with a bracket after it.
std::optional<Fields> fields_to_mix_up(std::string_view code) {
  const auto has = [&](const char* variable) {
    const char* function = std::getenv(variable);
    return function != nullptr && code.find(function + std::string("(")) != std::string::npos;
  };
  const char* names = std::getenv("MISCOMPILE");
  if (names == nullptr || !has("MISCOMPILE_IN") || has("MISCOMPILE_NOT_IN")) return std::nullopt;
  Fields fields;
  std::istringstream(names) >> fields.first >> fields.second;
  return fields;
}

/// The plugin loads the API's library privately, so RTLD_NEXT would not find it.
template <class Function>
Function* real(const char* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library, RTLD_LAZY), name));
}

void swap_offsets(std::vector<std::uint32_t>& words, const Fields& fields) {
  constexpr std::uint32_t kMemberName = 6;
  constexpr std::uint32_t kMemberDecorate = 72;
  constexpr std::uint32_t kOffset = 35;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::string> names;
  std::map<std::uint32_t, std::uint32_t*> unpaired;  // By struct.
  for (std::size_t at = 5; at < words.size(); at += words[at] >> 16) {
    const std::uint32_t operation = words[at] & 0xffff;
    if (operation == kMemberName) {
      names[{words[at + 1], words[at + 2]}] = reinterpret_cast<const char*>(&words[at + 3]);
    }
    if (operation != kMemberDecorate || words[at + 3] != kOffset) continue;
    const std::string& name = names[{words[at + 1], words[at + 2]}];
    if (name != fields.first && name != fields.second) continue;
    const auto [other, is_first] = unpaired.emplace(words[at + 1], &words[at + 4]);
    if (!is_first) std::swap(*other->second, words[at + 4]);
  }
}

/// As VkShaderModuleCreateInfo. Either API's headers may be absent.
struct ModuleInfo {
  std::int32_t type;
  const void* next;
  std::uint32_t flags;
  std::size_t bytes;
  const std::uint32_t* code;
};

}  // namespace

#pragma GCC visibility push(default)

extern "C" void* clCreateProgramWithSource(void* context, std::uint32_t /*count*/,
                                           const char** texts, const std::size_t* /*lengths*/,
                                           std::int32_t* status) {
  std::string source = texts[0];
  // A field's name first stands in its declaration.
  if (const auto fields = fields_to_mix_up(source)) {
    const auto& [earlier, later] = *fields;
    const std::size_t first = source.find(earlier);
    source.replace(source.find(later), later.size(), earlier).replace(first, earlier.size(), later);
  }
  const char* text = source.c_str();
  return real<decltype(clCreateProgramWithSource)>("libOpenCL.so.1", __func__)(context, 1, &text,
                                                                               nullptr, status);
}

extern "C" std::int32_t vkCreateShaderModule(void* device, const ModuleInfo* given,
                                             const void* allocator, void* module) {
  std::vector<std::uint32_t> words(given->code, given->code + given->bytes / 4);
  if (const auto fields =
          fields_to_mix_up({reinterpret_cast<const char*>(given->code), given->bytes})) {
    swap_offsets(words, *fields);
  }
  ModuleInfo info = *given;
  info.code = words.data();
  return real<decltype(vkCreateShaderModule)>("libvulkan.so.1", __func__)(device, &info, allocator,
                                                                          module);
}

extern "C" int submissions_so_far() { return submissions; }

extern "C" std::int32_t clFlush(void* queue) {
  ++submissions;
  return real<decltype(clFlush)>("libOpenCL.so.1", __func__)(queue);
}

extern "C" std::int32_t vkQueueSubmit(void* queue, std::uint32_t count, const void* batches,
                                      std::uint64_t fence) {
  ++submissions;
  return real<decltype(vkQueueSubmit)>("libvulkan.so.1", __func__)(queue, count, batches, fence);
}

#pragma GCC visibility pop
