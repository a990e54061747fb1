#include "simd/runtime/schedule.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "simd/runtime/constants.hpp"

namespace tandem::simd {
namespace {

template <class Numbers>
void append(std::string& key, const Numbers& numbers) {
  key += static_cast<char>(numbers.size());
  key.append(reinterpret_cast<const char*>(std::to_address(numbers.begin())),
             numbers.size() * sizeof(size_t));
}

}  // namespace

std::string packing_format(std::string_view kind, std::initializer_list<size_t> numbers) {
  constexpr size_t kUsualSize = 160;
  std::string key;
  key.reserve(kUsualSize);
  key.append(kind).append(1, ':');
  append(key, numbers);
  return key;
}

const HalfKernels* KernelSet::half_for(const sdk::Node& node) const {
  const auto found =
      std::ranges::find(halves, node.hint("precision").value_or(""), &HalfKernels::precision);
  return found == halves.end() ? nullptr : *found;
}

void Fault::report(const std::string& in_layer, std::int64_t bad_index, std::int64_t of_extent) {
  const std::string* none = nullptr;
  if (!layer.compare_exchange_strong(none, &in_layer)) return;
  index = bad_index;
  extent = of_extent;
}

void Fault::throw_if_reported() {
  if (layer == nullptr) return;
  if (extent == 0) {
    throw sdk::Failure(TANDEM_INVALID_ARGUMENT,
                       "layer '" + *layer.exchange(nullptr) + "': an integer is divided by zero");
  }
  throw sdk::Failure(TANDEM_INVALID_ARGUMENT, "layer '" + *layer.exchange(nullptr) + "': index " +
                                                  std::to_string(index) + " is out of range for " +
                                                  std::to_string(extent) + " elements");
}

const Kernels& Schedule::kernels_within(size_t channels) const {
  const Kernels* kernels = kernels_;
  while (kernels->lanes > channels && kernels->narrower != nullptr) kernels = kernels->narrower;
  return *kernels;
}

const HalfKernels* Schedule::half_for(size_t channels) const {
  // With fewer, as in a picture, rounding the input costs more than the product gains.
  constexpr size_t kLeastChannels = 8;
  return channels % 2 == 0 && channels >= kLeastChannels ? half_ : nullptr;
}

bool Schedule::has_many_threads() const {
  constexpr size_t kManyThreads = 8;
  return threads_ >= kManyThreads;
}

size_t Schedule::threads_for(double cost_ns) const {
  // Less than this does not pay for moving its data to another core.
  constexpr double kLeastShareNs = 1500;
  return std::clamp<size_t>(static_cast<size_t>(cost_ns / kLeastShareNs), 1, threads_);
}

double Schedule::multiplying_ns(size_t multiplications) const {
  return static_cast<double>(multiplications) / kernels_->multiplications_per_ns;
}

double Schedule::passing_ns(size_t floats) const {
  return static_cast<double>(floats * sizeof(float)) / kernels_->memory_bytes_per_ns;
}

// More threads get more bandwidth together, but only about as the square root of their number.

double Schedule::streaming_ns(size_t floats) const {
  constexpr double kCacheOverMemory = 2.5;
  return passing_ns(floats) * std::sqrt(static_cast<double>(threads_)) / kCacheOverMemory;
}

double Schedule::with_weights_ns(double computing_ns, size_t weights, size_t own) const {
  const double fetching_ns =
      std::max({passing_ns(weights) / std::sqrt(static_cast<double>(threads_)),
                passing_ns(std::min(own, weights)), streaming_ns(own)});
  // The two overlap, but less well the closer they are.
  return std::hypot(computing_ns, fetching_ns);
}

void Schedule::reserve(size_t step_count, size_t tensor_count) {
  steps.reserve(step_count);
  step_nodes.reserve(tensor_count);
  phases.reserve(step_count + step_count / 2);
  buffers.reserve(tensor_count + step_count);
  if (is_first_shape()) recipes.reserve(tensor_count);
}

Place Schedule::add_buffer(const Buffer& buffer) {
  buffers.push_back(buffer);
  return {buffers.size() - 1, 0};
}

Place Schedule::add_constant(Recipe recipe, size_t floats) {
  recipes.push_back(std::move(recipe));
  return add_buffer({.kind = Buffer::Kind::kConstant,
                     .floats = floats,
                     .position = recipes.size() - 1,
                     .value = recipes.back().source.index(),
                     .may_be_packed = true});
}

Place Schedule::as_variable(Place place) {
  if (!is_constant(place)) return place;
  Buffer alias = buffers[place.buffer];
  alias.may_be_packed = false;
  return add_buffer(alias) + place.offset;
}

bool Schedule::can_pack(Place source, std::string_view kind) const {
  return is_first_shape() || !is_constant(source) ||
         packed_->has(buffers[source.buffer].value, kind);
}

bool Schedule::is_stored_as(Place source, std::string_view kind) const {
  if (store_ == nullptr) return false;
  const std::optional<sdk::Value> constant = readable_constant(source);
  return constant && store_->has(*constant, kind);
}

Place Schedule::add_argument(Buffer::Kind kind, size_t position) {
  return add_buffer({.kind = kind, .position = position});
}

void Schedule::add_constants(const sdk::Graph& graph) {
  if (!is_first_shape()) return buffers.assign(packed_->plain().begin(), packed_->plain().end());
  std::map<std::uint32_t, ShortFloat> short_types;
  for (std::uint32_t i = 0; i < graph.node_count(); ++i) {
    const sdk::Node node = graph.node(i);
    const std::string_view type = node.hint("weights").value_or("");
    if (type != "f16" && type != "bf16") continue;
    short_types[node.input(node.is("Gather") ? 0 : 1).index()] =
        type == "f16" ? ShortFloat::kFloat16 : ShortFloat::kBfloat16;
  }
  for (std::uint32_t i = 0; i < graph.value_count(); ++i) {
    const sdk::Value value = graph.value(i);
    if (!value.is_constant()) continue;
    add_constant(Recipe{value}, divide_up(value.bytes(), sizeof(float)));
    if (short_types.contains(i)) buffers.back().stored_as = short_types[i];
  }
}

Place Schedule::add_temporary(size_t floats) {
  return add_buffer({Buffer::Kind::kTemporary, floats});
}

View Schedule::add_temporary(const Dims& dims, const Dims& order) {
  return View::packed(add_temporary(product_of(dims)), dims, order);
}

View Schedule::add_byte_temporary(const Dims& dims, const Dims& order) {
  return View::packed(add_temporary(divide_up(product_of(dims), sizeof(float))), dims, order);
}

Place Schedule::add_packed_typed(View source, Packing packing) {
  append(packing.format, std::array{std::exchange(source.place.offset, 0)});
  return add_packed(source, std::move(packing));
}

Place Schedule::add_packed(const View& source, Packing packing) {
  const size_t floats = packing.floats;
  if (is_constant(source.place)) {
    append(packing.format, source.dims);
    append(packing.format, source.strides);
    append(packing.format, std::array{source.place.offset});
    const Buffer& plain = buffers[source.place.buffer];
    if (is_first_shape()) {
      return add_constant({recipes[plain.position].source, source.place.offset, std::move(packing)},
                          floats);
    }
    return add_buffer({.kind = Buffer::Kind::kConstant,
                       .floats = floats,
                       .data = packed_->find(plain.value, packing.format),
                       .value = plain.value,
                       .may_be_packed = true});
  }
  const Place packed = add_temporary(floats);
  add({.method = "pack",
       .cost_ns = passing_ns(2 * floats),
       .items = packing.parts,
       .reads = {source.place},
       .writes = {packed},
       .run = [from = source.place, packed, pack = std::move(packing.pack)](const Frame& frame,
                                                                            size_t part) {
         pack(frame.at(from), frame.at(packed), part);
       }});
  return packed;
}

}  // namespace tandem::simd
