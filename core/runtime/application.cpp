// The public functions that only open a door to something that core has for its own use.
#include <tandem/application.hpp>
#include <tandem/profile.hpp>

#include "backends/library.hpp"
#include "base/cancellation.hpp"
#include "base/cores.hpp"
#include "base/file.hpp"
#include "base/log.hpp"
#include "runtime/internals.hpp"

namespace tandem {

void write_log(LogLevel level, std::string_view message) {
  switch (level) {
    case LogLevel::kDebug: return log_debug(message);
    case LogLevel::kInfo: return log_info(message);
    case LogLevel::kWarning: return log_warning(message);
    case LogLevel::kError: return log_error(message);
    case LogLevel::kOff: return;
  }
}

void write_file(const std::filesystem::path& file, std::string_view content) {
  replace_file(file, content);
}

void discard_unfinished_files() { abandon_drafts(); }

std::filesystem::path plugin_folder() { return backends::installed_plugin_folder(); }

std::vector<unsigned> core_numbers(std::string_view text) { return parse_cores(text); }

unsigned Runtime::thread_count() const { return Internals::thread_count(*this); }

Model Runtime::load(const Network& network, const std::stop_token& stop) const {
  const CancellationScope scope(stop);
  return load(network);
}

std::vector<StepProfile> profile(const Model& model, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs = model.run(inputs);
  return profile(model, inputs, outputs);
}

std::vector<StepProfile> profile(const Model& model, std::span<const Tensor> inputs,
                                 std::span<Tensor> outputs, std::size_t replica) {
  return Internals::profile(model, inputs, outputs, replica);
}

}  // namespace tandem
