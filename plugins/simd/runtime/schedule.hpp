// A partition as a list of phases over buffers: what lowering builds and a program runs.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tandem/sdk/graph.hpp>
#include <utility>
#include <vector>

#include "simd/kernels/block_kernels.hpp"
#include "simd/kernels/integer_kernels.hpp"
#include "simd/kernels/paired_kernels.hpp"
#include "simd/runtime/view.hpp"

namespace tandem::simd {

/// In what precision a product with weights by blocks takes its input.
enum class BlockInputs { kAsInFile, kInt8, kFloat32 };

/// All that one processor has.
struct KernelSet {
  const Kernels* floats;
  const IntegerKernels* integers;
  const BlockKernels* blocks;
  std::vector<const HalfKernels*> halves;
  BlockInputs block_inputs = BlockInputs::kAsInFile;
  const PairedKernels* paired = nullptr;  ///< Null where they gain nothing.

  /// Those that a node's hint asks for, or null.
  const HalfKernels* half_for(const sdk::Node& node) const;
};

/// An index out of range, or an integer divided by zero. A phase notes it and carries on, and the
/// run fails at its end.
struct Fault {
  std::atomic<const std::string*> layer = nullptr;
  std::int64_t index = 0;
  std::int64_t extent = 0;  ///< 0 for a division.

  void report(const std::string& in_layer, std::int64_t bad_index, std::int64_t of_extent);
  void report_division(const std::string& in_layer) { report(in_layer, 0, 0); }
  void throw_if_reported();
};

/// What one thread sees of one run.
struct Frame {
  float* const* buffers;
  float* scratch;
  Fault* fault;
  /// What this thread's next item starts with, for the present one to prefetch. It may be empty.
  std::span<const float> next_weights = {};
  /// A step and a number of its choice, by which an item knows what the last one left in `scratch`.
  mutable std::pair<const void*, size_t> scratch_content = {};

  float* at(Place place) const { return buffers[place.buffer] + place.offset; }
  /// For a tensor of another type, whose offsets count its own elements.
  template <class T = Byte>
  T* typed(Place place) const {
    return reinterpret_cast<T*>(buffers[place.buffer]) + place.offset;
  }
};

/// The buffers that a phase reads or writes. Each shape makes hundreds of these lists, so the usual
/// short ones allocate nothing.
class BufferList {
 public:
  BufferList() = default;
  BufferList(std::initializer_list<Place> places) {
    for (const Place place : places) push_back(place);
  }

  void push_back(Place place) {
    if (size_ == few_.size()) many_.assign(few_.begin(), few_.end());
    if (size_ < few_.size()) {
      few_[size_] = place.buffer;
    } else {
      many_.push_back(place.buffer);
    }
    ++size_;
  }
  const size_t* begin() const { return size_ <= few_.size() ? few_.data() : many_.data(); }
  const size_t* end() const { return begin() + size_; }

 private:
  std::array<size_t, 8> few_{};
  std::vector<size_t> many_;
  size_t size_ = 0;
};

/// Items of work that may run in any order, or at once. They neither throw nor allocate.
struct Phase {
  std::string method;
  double cost_ns = 0;  ///< On one thread, roughly.
  size_t items = 1;
  size_t scratch_floats = 0;
  /// Whether each thread writes some columns of all rows, and so has those in its cache.
  bool divides_columns = false;
  bool divides_rows = false;  ///< Likewise. A phase that promises neither may do either.
  /// Whether it is bound by reading its weights. A thread that waits before it then fetches its
  /// `first_weights`.
  bool streams_weights = false;
  BufferList reads;
  BufferList writes;
  /// A buffer that is written, and one whose memory it may take over if nothing reads that later.
  std::optional<std::pair<size_t, size_t>> in_place;
  std::function<void(const Frame&, size_t item)> run;
  /// The weights that an item reads first. Only worth setting if it streams them, or if the
  /// schedule `has_many_threads`.
  std::function<std::span<const float>(const Frame&, size_t item)> first_weights;
};

/// Turns a tensor into the form that a kernel wants, in parts that can be made at once.
struct Packing {
  std::string format;  ///< From `packing_format`. With the source, it must determine the result.
  size_t floats = 0;
  size_t parts = 1;
  std::function<void(const float* source, float* packed, size_t part)> pack;
};

/// A key that is quick to make, since each shape makes it again.
std::string packing_format(std::string_view kind, std::initializer_list<size_t> numbers = {});

struct Buffer {
  enum class Kind { kInput, kOutput, kTemporary, kConstant };

  Kind kind;
  size_t floats = 0;
  /// Among the run's inputs, its outputs or the schedule's recipes; or an offset in the arena.
  size_t position = 0;
  const float* data = nullptr;  ///< A constant's, once it is bound.
  std::uint32_t value = 0;      ///< The graph's constant that it holds, packed or not.
  bool may_be_packed = false;
  std::optional<ShortFloat> stored_as = {};  ///< For a constant that came in 16 bits.
};

/// How to fill a constant buffer. It is valid only during the host's call.
struct Recipe {
  sdk::Value source;
  size_t offset = 0;
  Packing packing;  ///< Without a `pack`, the source is taken as it is.
};

/// What a profile reports as one line.
struct ProfileLine {
  size_t first_node = 0;  ///< Among the schedule's `step_nodes`.
  size_t first_phase = 0;
};

class Constants;
class ConstantStore;
class Outlet;

class Schedule {
 public:
  /// `packed` is given for a further shape of a program, which must make do with those weights.
  Schedule(const KernelSet& kernels, const HalfKernels* half, size_t threads,
           const Constants* packed = nullptr)
      : kernels_(kernels.floats),
        integers_(kernels.integers),
        blocks_(kernels.blocks),
        block_inputs_(kernels.block_inputs),
        paired_(kernels.paired),
        half_(half),
        threads_(threads),
        packed_(packed) {}

  const Kernels& kernels() const { return *kernels_; }
  const IntegerKernels& integers() const { return *integers_; }
  const BlockKernels& block_kernels() const { return *blocks_; }
  BlockInputs block_inputs() const { return block_inputs_; }
  const PairedKernels* paired() const { return paired_; }
  /// The 16-bit kernels, or null if they were not asked for.
  const HalfKernels* half() const { return half_; }
  /// The 16-bit kernels, if they were asked for and suit a product over so many channels.
  const HalfKernels* half_for(size_t channels) const;
  /// The widest kernels whose vectors so many channels fill, or else the narrowest.
  const Kernels& kernels_within(size_t channels) const;
  size_t threads() const { return threads_; }
  /// Each then has only a few items of a phase, and waits long for what another core wrote.
  bool has_many_threads() const;
  /// How many threads so much work is worth.
  size_t threads_for(double cost_ns) const;
  /// Estimates for one thread.
  double multiplying_ns(size_t multiplications) const;
  double passing_ns(size_t floats) const;
  /// For one thread to read from the cache that all share, while the others do too.
  double streaming_ns(size_t floats) const;
  /// With all threads at work, while `weights` come from memory and each thread reads `own` of
  /// them.
  double with_weights_ns(double computing_ns, size_t weights, size_t own) const;

  /// For about so many steps and tensors.
  void reserve(size_t step_count, size_t tensor_count);
  Place add_argument(Buffer::Kind kind, size_t position);
  /// Makes the graph's constants the first buffers, in their order. They are so in every shape.
  void add_constants(const sdk::Graph& graph);
  Place add_temporary(size_t floats);
  View add_temporary(const Dims& dims, const Dims& order);
  /// Dense, for an 8-bit tensor.
  View add_byte_temporary(const Dims& dims, const Dims& order);
  bool is_first_shape() const { return packed_ == nullptr; }
  bool is_constant(Place place) const { return buffers[place.buffer].may_be_packed; }
  /// For a part of a constant that changes with the shape: it is packed in each run, if at all.
  Place as_variable(Place place);
  /// Whether a step may ask for this kind of packing. Once the weights are packed, that depends on
  /// what the first shape chose.
  bool can_pack(Place source, std::string_view kind) const;
  /// For an open graph, whose variants would otherwise each choose a packing for their own sizes.
  void prefer_packings_of(ConstantStore& store) { store_ = &store; }
  /// Whether that store has this kind of packing already.
  bool is_stored_as(Place source, std::string_view kind) const;
  /// The constant at this place while its content may still be read, which is at the first shape.
  std::optional<sdk::Value> readable_constant(Place place) const {
    if (packed_ != nullptr || !is_constant(place)) return std::nullopt;
    return recipes[buffers[place.buffer].position].source;
  }
  /// Packs a constant when the program is loaded, and anything else in each run.
  Place add_packed(const View& source, Packing packing);
  /// The same for a source of another type: `pack` gets the start of its buffer.
  Place add_packed_typed(View source, Packing packing);

  /// The phases and the `step_nodes` that follow belong together.
  void begin_step() { steps.push_back({step_nodes.size(), phases.size()}); }
  void add(Phase&& phase) { phases.push_back(std::move(phase)); }

  /// Adds a phase that calls body(frame, i) for each i below `count`, a few items for each thread.
  template <class Body>
  void add_loop(Phase&& phase, size_t count, Body body) {
    phase.items = std::min(count, 4 * threads_for(phase.cost_ns));
    phase.run = [count, body = std::move(body), items = phase.items](const Frame& frame,
                                                                     size_t item) {
      const Range range = share(count, items, item);
      for (size_t i = range.begin; i < range.end; ++i) body(frame, i);
    };
    add(std::move(phase));
  }

  std::vector<Buffer> buffers;
  std::vector<Recipe> recipes;  ///< Only of the first shape.
  std::vector<Phase> phases;
  std::vector<ProfileLine> steps;
  std::vector<std::uint32_t> step_nodes;
  /// By the buffer and the offset of their floats.
  std::map<std::pair<size_t, size_t>, std::shared_ptr<Outlet>> outlets;

 private:
  Place add_buffer(const Buffer& buffer);
  Place add_constant(Recipe recipe, size_t floats);

  const Kernels* kernels_;
  const IntegerKernels* integers_;
  const BlockKernels* blocks_;
  BlockInputs block_inputs_;
  const PairedKernels* paired_;
  const HalfKernels* half_;
  size_t threads_;
  const Constants* packed_;
  ConstantStore* store_ = nullptr;
};

}  // namespace tandem::simd
