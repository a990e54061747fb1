#include "tensor_files.hpp"

#include <strings.h>

#include <algorithm>
#include <tandem/npy.hpp>

#include "common/random_inputs.hpp"
#include "common/terminal.hpp"
#include "io/messages.hpp"
#include "io/picture.hpp"

namespace tandem::app {
namespace {

namespace fs = std::filesystem;

/// A model may have hundreds, and a message names only the first.
constexpr std::size_t kMostNamedInputs = 4;

std::string describe(const TensorInfo& input) {
  return fmt::format("'{}' ({} {})", input.name, to_string(input.type), to_string(input.shape));
}

}  // namespace

bool is_array(const fs::path& file) {
  const std::string extension = file.extension();
  // An archive is counted in, so that the message about it is not about pictures.
  return strcasecmp(extension.c_str(), ".npy") == 0 || strcasecmp(extension.c_str(), ".npz") == 0;
}

Tensor read_array(const std::string& file, const TensorInfo& input) {
  Tensor array = load_npy(file);
  const bool same_type = array.type() == input.type;
  if (array.shape() != input.shape ||
      !(same_type || (holds_floats(array.type()) && holds_floats(input.type))))
    fail("{} holds {} {}, which does not fit the input {}", file, to_string(array.type()),
         to_string(array.shape()), describe(input));
  return same_type ? array : array.converted(input.type);
}

void require_file_for_each(const Network& network, const std::vector<std::string>& files) {
  const std::vector<TensorInfo> inputs = network.inputs();
  if (files.size() == inputs.size()) return;
  std::vector<std::string> names;
  for (std::size_t index = 0; index < std::min(inputs.size(), kMostNamedInputs); ++index) {
    std::vector<std::string> sizes;
    for (const auto& [size, name] : network.input_axes(index))
      sizes.push_back(size >= 0 ? std::to_string(size) : name.empty() ? "?" : "<" + name + ">");
    names.push_back(fmt::format("'{}' ({} {})", inputs[index].name, to_string(inputs[index].type),
                                sizes.empty() ? "scalar" : join(sizes, "x")));
  }
  if (names.size() < inputs.size()) names.emplace_back("...");
  fail("the model has {}{}{}, but was given {}", counted(inputs.size(), "input"),
       names.empty() ? "" : ", ", join(names), counted(files.size(), "file"));
}

std::vector<Tensor> read_inputs(const ModelSource& source, const std::vector<std::string>& files,
                                const PictureOptions& pictures) {
  const std::vector<TensorInfo> wanted = source.network.inputs();
  require_file_for_each(source.network, files);

  std::optional<io::Preprocessing> preprocessing;
  std::vector<Tensor> inputs;
  for (const std::string& file : files) {
    const TensorInfo& input = wanted[inputs.size()];
    if (is_array(file)) {
      inputs.push_back(read_array(file, input));
      continue;
    }
    const io::Picture picture = io::load_picture(file);
    if (!preprocessing) preprocessing = pictures.over(source);
    inputs.push_back(
        in_context(file, [&] { return io::picture_tensor(picture, *preprocessing, input); }));
  }
  return inputs;
}

std::vector<Tensor> read_or_invent_inputs(const ModelSource& source,
                                          const std::vector<std::string>& files,
                                          const PictureOptions& pictures) {
  if (!files.empty()) return read_inputs(source, files, pictures);
  std::vector<std::string> zeroed;
  for (const TensorInfo& input : source.network.inputs()) {
    if (input.type == DataType::kInt32 || input.type == DataType::kInt64)
      zeroed.push_back(describe(input));
  }
  if (!zeroed.empty()) {
    log_info(fmt::format(
        "input {}{} filled with zeros; if they do not suit the model, give a file for each input",
        zeroed[0],
        zeroed.size() == 1 ? " is" : fmt::format(" and {} more are", zeroed.size() - 1)));
  }
  return random_inputs(source.network);
}

void write_outputs(const fs::path& folder, std::span<const Tensor> outputs) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("{}: cannot create the folder: {}", folder.string(), error.message());
  for (std::size_t index = 0; index < outputs.size(); ++index)
    save_npy(folder / fmt::format("output_{}.npy", index), outputs[index]);
}

}  // namespace tandem::app
