#include "io/metadata.hpp"

#include <fcntl.h>
#include <flatbuffers/flexbuffers.h>
#include <minizip/unzip.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "io/classes.hpp"
#include "io/messages.hpp"
#include "io/text_file.hpp"
#include "metadata_generated.h"

namespace tandem::io {
namespace {

using Bytes = std::span<const std::uint8_t>;

/// Only the pages that are looked at are read, which leaves out the weights.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& file) {
    const int descriptor = ::open(file.c_str(), O_RDONLY | O_CLOEXEC);
    size_ = descriptor < 0 ? 0 : ::lseek(descriptor, 0, SEEK_END);
    start_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (descriptor >= 0) ::close(descriptor);
    if (start_ == MAP_FAILED) fail("the file cannot be mapped into memory");
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(start_, size_); }

  Bytes bytes() const { return {static_cast<const std::uint8_t*>(start_), size_}; }

 private:
  void* start_;
  std::size_t size_;
};

template <class Root>
const Root& verified(Bytes bytes, const char* identifier) {
  flatbuffers::Verifier verifier(
      bytes.data(), std::min<std::size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  if (!verifier.VerifyBuffer<Root>(identifier)) fail("it is damaged");
  return *flatbuffers::GetRoot<Root>(bytes.data());
}

/// The format leaves out a list or a text that is empty.
template <class List>
auto items_of(const List* list) {
  std::vector<decltype(list->Get(0))> items;
  if (list != nullptr) items.assign(list->begin(), list->end());
  return items;
}
std::string text_of(const flatbuffers::String* text) { return text == nullptr ? "" : text->str(); }

template <class List>
auto item_at(const List* list, std::size_t index) {
  if (list == nullptr || index >= list->size()) fail("it is damaged");
  return list->Get(index);
}

/// From the zip archive at the end of the model's file.
std::string attached_file(const std::filesystem::path& model, const std::string& name) {
  constexpr std::size_t kMostBytes = 1 << 26;
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(model.c_str()), unzClose);
  unz_file_info64 entry{};
  if (!archive || unzLocateFile(archive.get(), name.c_str(), 1) != UNZ_OK ||
      unzGetCurrentFileInfo64(archive.get(), &entry, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK)
    fail("it names '{}', which is not attached", name);
  if (entry.uncompressed_size > kMostBytes) fail("'{}' has over {} bytes", name, kMostBytes);
  std::string content(entry.uncompressed_size, '\0');
  if (unzOpenCurrentFile(archive.get()) != UNZ_OK ||
      unzReadCurrentFile(archive.get(), content.data(), content.size()) != std::ssize(content) ||
      unzCloseCurrentFile(archive.get()) != UNZ_OK)
    fail("'{}' is damaged", name);
  return content;
}

/// By TFLite's convention, a uint8 input takes the pixels as they are.
Preprocessing normalising(const wire::Normalisation& given, const TensorInfo& input) {
  Preprocessing steps;
  if (input.type == DataType::kUint8) return steps;
  const auto of_channel = [](const std::vector<float>& numbers, std::size_t channel) {
    if (numbers.size() != 1 && numbers.size() != 3) fail("its normalisation is not a picture's");
    return numbers[channel % numbers.size()];
  };
  steps.is_rounded = input.scale != 0;
  for (std::size_t channel = 0; channel < steps.mean.size(); ++channel) {
    const float step =
        of_channel(items_of(given.deviation()), channel) * (input.scale != 0 ? input.scale : 1);
    steps.mean[channel] =
        of_channel(items_of(given.mean()), channel) - static_cast<float>(input.zero_point) * step;
    steps.scale[channel] = 1 / step;
    if (!std::isfinite(steps.mean[channel] * steps.scale[channel]))
      fail("its normalisation does not give finite numbers");
  }
  return steps;
}

class MetadataReader {
 public:
  MetadataReader(const std::filesystem::path& file, Bytes bytes, const std::string& signature,
                 const Network& network)
      : file_(file),
        bytes_(bytes),
        model_(verified<wire::Model>(bytes, "TFL3")),
        inputs_(network.inputs()),
        outputs_(network.outputs()) {
    for (const wire::Signature* known : items_of(model_.signatures())) {
      if (signature.empty() || text_of(known->name()) != signature) continue;
      subgraph_ = known->subgraph();
      for (const auto* ports : {known->inputs(), known->outputs()})
        for (const auto* port : items_of(ports))
          renamed_.emplace(port->tensor(), text_of(port->name()));
    }
  }

  std::optional<DetectorOutputs> detector() const {
    for (const wire::Operator* op : items_of(subgraph().operators())) {
      const auto* code = item_at(model_.codes(), op->code_index());
      if (text_of(code->custom_name()) != "TFLite_Detection_PostProcess") continue;
      std::vector<std::size_t> places;
      for (const std::int32_t tensor : items_of(op->outputs()))
        if (const auto place = place_of(tensor, outputs_)) places.push_back(*place);
      const std::vector<std::uint8_t> options = items_of(op->custom_options());
      if (places.size() != 4 || !flexbuffers::VerifyBuffer(options.data(), options.size()))
        continue;
      const flexbuffers::Map map = flexbuffers::GetRoot(options).AsMap();
      return DetectorOutputs{
          places[0],
          places[1],
          places[2],
          places[3],
          map["num_classes"].AsUInt32(),
          map["use_regular_nms"].AsBool() ? 1 : map["max_classes_per_detection"].AsUInt32()};
    }
    return {};
  }

  void add_notes(Metadata& metadata) const {
    const std::vector<std::uint8_t> bytes = notes_buffer();  // A copy is aligned.
    if (bytes.empty()) return;
    const auto all = items_of(verified<wire::ModelNotes>(bytes, "M001").subgraphs());
    if (subgraph_ >= all.size()) return;
    for (std::size_t i = 0; const wire::PortNotes* input : items_of(all[subgraph_]->inputs())) {
      if (place_of(item_at(subgraph().inputs(), i++), inputs_) != 0) continue;
      for (const wire::Step* step : items_of(input->steps()))
        if (const auto* given = step->settings_as_Normalisation())
          metadata.preprocessing = normalising(*given, inputs_[0]);
    }
    for (std::size_t i = 0; const wire::PortNotes* output : items_of(all[subgraph_]->outputs())) {
      if (const auto place = place_of(item_at(subgraph().outputs(), i++), outputs_))
        add_labels(*output, *place, metadata);
    }
  }

 private:
  const wire::Subgraph& subgraph() const { return *item_at(model_.subgraphs(), subgraph_); }

  std::optional<std::size_t> place_of(std::uint32_t tensor,
                                      const std::vector<TensorInfo>& ports) const {
    const std::string name = renamed_.contains(tensor)
                                 ? renamed_.at(tensor)
                                 : text_of(item_at(subgraph().tensors(), tensor)->name());
    const auto found = std::ranges::find(ports, name, &TensorInfo::name);
    return found == ports.end() ? std::nullopt : std::optional<std::size_t>(found - ports.begin());
  }

  std::vector<std::uint8_t> notes_buffer() const {
    for (const wire::NamedBuffer* named : items_of(model_.metadata())) {
      if (text_of(named->name()) != "TFLITE_METADATA") continue;
      const wire::Buffer& buffer = *item_at(model_.buffers(), named->buffer());
      if (buffer.offset() <= 1) return items_of(buffer.data());
      if (buffer.offset() > bytes_.size() || buffer.size() > bytes_.size() - buffer.offset())
        fail("it is cut short");
      const Bytes outside = bytes_.subspan(buffer.offset(), buffer.size());
      return {outside.begin(), outside.end()};
    }
    return {};
  }

  /// The first list counts; any others are translations. A mask's or a raw detector's are left out.
  void add_labels(const wire::PortNotes& output, std::size_t place, Metadata& metadata) const {
    for (const wire::AttachedFile* attached : items_of(output.files())) {
      const wire::FileKind kind = attached->kind();
      if (kind != wire::FileKind::AXIS_LABELS && kind != wire::FileKind::VALUE_LABELS) continue;
      const std::string name = text_of(attached->name());
      std::vector<std::string> lines = lines_of(attached_file(file_, name), name);
      if (metadata.detector) {
        // Some files attach them to another of the detector's outputs.
        metadata.labels.emplace(metadata.detector->classes, std::move(lines));
      } else if (kind == wire::FileKind::AXIS_LABELS &&
                 lines.size() == class_count(first_member(place))) {
        metadata.labels.emplace(place, std::move(lines));
      }
      return;
    }
  }

  Shape first_member(std::size_t output) const {
    Shape shape = outputs_[output].shape;
    if (shape.size() > 1) shape[0] = 1;
    return shape;
  }

  const std::filesystem::path& file_;
  Bytes bytes_;
  const wire::Model& model_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::size_t subgraph_ = 0;
  std::map<std::uint32_t, std::string> renamed_;  ///< By the signature.
};

}  // namespace

Metadata read_metadata(const std::filesystem::path& file, const std::string& signature,
                       const Network& network) {
  Metadata metadata;
  try {
    const MappedFile mapped(file);
    const Bytes bytes = mapped.bytes();
    if (bytes.size() < 8 || !flatbuffers::BufferHasIdentifier(bytes.data(), "TFL3")) return {};
    const MetadataReader reader(file, bytes, signature, network);
    metadata.detector = reader.detector();
    reader.add_notes(metadata);
  } catch (const Error& error) {
    log_warning(fmt::format("{}: some metadata is ignored, since {}", file.string(), error.what()));
  }
  return metadata;
}

}  // namespace tandem::io
