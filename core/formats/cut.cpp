#include "formats/cut.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/fail.hpp"

namespace tandem {
namespace {

constexpr std::size_t kNoWriter = SIZE_MAX;
using Writers = std::map<std::string, std::size_t>;

Writers find_writers(const Wiring& model) {
  Writers writers;
  for (const std::string& name : model.ports.inputs) writers.emplace(name, kNoWriter);
  for (const std::string& name : model.constants) writers.emplace(name, kNoWriter);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    for (const std::string& name : model.layers[layer].writes) writers.emplace(name, layer);
  }
  writers.erase("");
  return writers;
}

/// A layer's name is easily taken for that of its result, which often starts with it.
[[noreturn]] void reject_tensor_name(const Writers& writers, const std::string& name,
                                     std::string_view setting) {
  constexpr std::size_t kMostSuggestions = 3;
  std::vector<std::string> similar;
  for (const auto& [known, writer] : writers) {
    if (similar.size() < kMostSuggestions && known.find(name) != std::string::npos)
      similar.push_back(fmt::format("'{}'", known));
  }
  fail("{} names '{}', which is no tensor of the model{}", setting, name,
       similar.empty() ? "" : "; similar names are " + join(similar));
}

void check_tensor_names(const Writers& writers, const std::vector<std::string>& names,
                        std::string_view setting) {
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (!writers.contains(name)) reject_tensor_name(writers, name, setting);
    if (!seen.insert(name).second) fail("{} names '{}' twice", setting, name);
  }
}

}  // namespace

Remainder what_remains(const Wiring& model, const Cut& cut) {
  Writers writers = find_writers(model);
  check_tensor_names(writers, cut.inputs, "`inputs`");
  check_tensor_names(writers, cut.outputs, "`outputs`");
  for (const std::string& name : cut.inputs) writers[name] = kNoWriter;

  Remainder rest{{cut.inputs, cut.outputs.empty() ? model.ports.outputs : cut.outputs},
                 std::vector<bool>(model.layers.size())};
  std::set<std::string> needed;
  for (std::vector<std::string> open = rest.ports.outputs; !open.empty();) {
    const auto writer = writers.find(*needed.insert(open.back()).first);
    open.pop_back();
    if (writer == writers.end() || writer->second == kNoWriter || rest.keeps_layer[writer->second])
      continue;
    rest.keeps_layer[writer->second] = true;
    const std::vector<std::string>& reads = model.layers[writer->second].reads;
    open.insert(open.end(), reads.begin(), reads.end());
  }
  for (const std::string& name : cut.inputs) {
    if (needed.erase(name) == 0) fail("`inputs` names '{}', which no output depends on", name);
  }
  for (const std::string& name : model.ports.inputs) {
    if (needed.contains(name)) rest.ports.inputs.push_back(name);
  }
  return rest;
}

}  // namespace tandem
