#include "simd/steps/recurrence.hpp"

#include <algorithm>
#include <array>
#include <memory>

#include "simd/kernels/gate_kernels.hpp"
#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

GateArgs read_gate_attributes(const sdk::Node& node) {
  // In the order of GateFunction::Kind.
  constexpr std::array<std::string_view, 11> kNames{
      "Sigmoid",         "Tanh", "Relu",   "Softsign",   "Softplus",   "LeakyRelu",
      "ThresholdedRelu", "Elu",  "Affine", "ScaledTanh", "HardSigmoid"};
  GateArgs args{.clip = node.real("clip")};
  if (node.is("LSTMRecurrence")) {
    args.cell_clip = node.real("cell_clip");
    args.couples_gates = node.integer("input_forget") != 0;
  }
  std::string_view names = node.text("activations");
  const std::span<const float> alphas = node.reals("activation_alpha");
  for (size_t i = 0; i < alphas.size(); ++i) {
    const size_t end = names.find(',');
    const auto known = std::ranges::find(kNames, names.substr(0, end));
    if (known == kNames.end()) throw sdk::Unsupported("unknown activation");
    args.functions[i] = {static_cast<GateFunction::Kind>(known - kNames.begin()), alphas[i],
                         node.reals("activation_beta")[i]};
    names.remove_prefix(end + 1);
  }
  return args;
}

/// The units come in chunks of whole GEMM panels. A chunk's columns hold, for each vector of
/// its units, one vector for each gate, so that its gates can follow its sums while those are in
/// the first cache, and so that a thread can own the chunk.
class Recurrence {
 public:
  Recurrence(Schedule& schedule, const sdk::Node& node, std::span<const View> inputs,
             std::span<const View> outputs)
      : steps_(outputs[0].dims[0]),
        batch_(outputs[0].dims[1]),
        directions_(outputs[0].dims[2]),
        units_(outputs[0].dims[3]),
        gates_(inputs[0].dims[3] / units_),
        kernels_(schedule.kernels()),
        panel_(kernels_.lanes * kernels_.nr_vectors),
        chunk_(round_up(kLeastChunk, panel_)),
        is_reversed_(node.text("direction") == "reverse"),
        attributes_(read_gate_attributes(node)),
        projected_(inputs[0].place),
        first_hidden_(inputs[2].place),
        states_(outputs[0].place) {
    const size_t mask_input = gates_ == 1 ? 3 : 4;
    if (inputs.size() > mask_input) mask_ = inputs[mask_input].place;
    const auto add_pass = [&](GatePass pass, Range gates) {
      passes_.push_back({pass, gates.size(), pack(schedule, inputs[1], gates)});
    };
    if (gates_ == 1) {
      add_pass(GatePass::kRnn, {0, 1});
    } else if (gates_ == 4) {
      add_pass(GatePass::kLstm, {0, 4});
      first_cell_ = inputs[3].place;
      cell_ = outputs[1].place;
      if (inputs.size() > mask_input + 1) peepholes_ = inputs.back().place;
      if (const auto rounding = node.text("hidden_rounding"); rounding != "none")
        rounds_symmetrically_ = rounding == "symmetric";
    } else if (bias_ = inputs[3].place; node.integer("linear_before_reset") != 0) {
      add_pass(GatePass::kGru, {0, 3});
    } else {
      add_pass(GatePass::kGruReset, {0, 2});
      add_pass(GatePass::kGruCandidate, {2, 3});
      between_passes_ = schedule.add_temporary(2 * state_floats());
    }
  }

  /// Directions and sequences are independent, so a thread can take one through all its steps.
  /// Threads that share a step's units instead must meet after it, but each needs only its own part
  /// of the weights in its cache.
  static void add_to(Schedule& schedule, const std::shared_ptr<const Recurrence>& self) {
    const Recurrence& r = *self;
    const size_t weights = r.gates_ * r.units_ * r.padded_units();
    const double step_ns =
        std::max(schedule.multiplying_ns(r.batch_ * (weights + kGateWork * r.gates_ * r.units_)),
                 schedule.passing_ns(weights) / kCacheSpeedup);
    const size_t threads = std::max<size_t>(schedule.threads() / r.directions_, 1);
    const size_t row_blocks = std::min(threads, r.batch_);
    const size_t unit_blocks = std::min({threads, r.chunks(), schedule.threads_for(step_ns)});
    const bool splits_rows = row_blocks >= unit_blocks &&
                             (weights <= kCachedFloats || r.batch_ >= kRowsPerPass * row_blocks);
    if (unit_blocks == 1 || splits_rows) {
      Phase phase = r.declare(step_ns * static_cast<double>(r.steps_ * r.directions_));
      phase.items = r.directions_ * row_blocks;
      phase.run = [self, row_blocks](const Frame& frame, size_t item) {
        const Range rows = share(self->batch_, row_blocks, item % row_blocks);
        for (size_t turn = 0; turn < self->steps_; ++turn) {
          for (const Pass& pass : self->passes_)
            self->run(frame, pass, {turn, item / row_blocks, rows, {0, self->chunks()}});
        }
      };
      return schedule.add(std::move(phase));
    }
    for (size_t turn = 0; turn < r.steps_; ++turn) {
      for (const Pass& pass : r.passes_) {
        const double cost_ns = step_ns * static_cast<double>(r.directions_);
        // The first and the last phase keep the buffers alive for those between.
        Phase phase = turn == 0 || turn + 1 == r.steps_
                          ? r.declare(cost_ns)
                          : Phase{.method = "recurrence", .cost_ns = cost_ns};
        phase.items = r.directions_ * unit_blocks;
        phase.run = [self, &pass, turn, unit_blocks](const Frame& frame, size_t item) {
          const Range chunks = share(self->chunks(), unit_blocks, item % unit_blocks);
          self->run(frame, pass, {turn, item / unit_blocks, {0, self->batch_}, chunks});
        };
        schedule.add(std::move(phase));
      }
    }
  }

 private:
  /// A gate costs about as much as so many multiplications.
  static constexpr size_t kGateWork = 32;
  /// The second cache holds so many weights, and gives them so much faster than memory does.
  static constexpr size_t kCachedFloats = 96 << 10;
  static constexpr double kCacheSpeedup = 3;
  static constexpr size_t kLeastChunk = 32;
  /// The rows that one pass over the weights serves.
  static constexpr size_t kRowsPerPass = 48;

  struct Pass {
    GatePass kind;
    size_t gates;
    Place weights;
  };
  struct Work {
    size_t turn;
    size_t direction;
    Range rows;
    Range chunks;
  };

  size_t padded_units() const { return round_up(units_, kernels_.lanes); }
  size_t chunks() const { return divide_up(units_, chunk_); }
  size_t state_stride() const { return directions_ * units_; }
  size_t state_floats() const { return batch_ * state_stride(); }

  Place pack(Schedule& schedule, const View& weights, Range gates) const {
    const size_t lanes = kernels_.lanes;
    const size_t vectors = divide_up(units_, lanes) * gates.size();
    return schedule.add_packed(
        weights,
        {packing_format("gates", {lanes, panel_, gates.begin, gates.end}),
         directions_ * vectors * lanes * units_, directions_ * vectors,
         [=, units = units_, all_gates = gates_, panel = kernels_.nr_vectors](
             const float* source, float* packed, size_t part) {
           const size_t vector = part % vectors;
           const size_t unit = vector / gates.size() * lanes;
           const size_t gate = part / vectors * all_gates + gates.begin + vector % gates.size();
           const size_t width = std::min(panel, vectors - vector / panel * panel) * lanes;
           packed += ((part - vector % panel) * units + vector % panel) * lanes;
           for (size_t k = 0; unit + lanes > units && k < units; ++k)
             std::fill_n(packed + k * width, lanes, 0.F);
           copy_block(units, std::min(lanes, units - unit), source + (gate * units + unit) * units,
                      {1, units}, packed, {width, 1});
         }});
  }

  Phase declare(double cost_ns) const {
    Phase phase{.method = "recurrence",
                .cost_ns = cost_ns,
                .scratch_floats = std::min(batch_, kRowsPerPass) * (gates_ * chunk_ + units_),
                .reads = {projected_, first_hidden_},
                .writes = {states_}};
    for (const Pass& pass : passes_) phase.reads.push_back(pass.weights);
    for (const auto& place : {mask_, peepholes_, bias_, first_cell_}) {
      if (place) phase.reads.push_back(*place);
    }
    for (const auto& place : {cell_, between_passes_}) {
      if (place) phase.writes.push_back(*place);
    }
    return phase;
  }

  /// For the units from `unit` on, in the work's first row.
  void locate(GateArgs& args, const Frame& frame, const Work& work, size_t unit) const {
    const auto at = [&](const std::optional<Place>& place, size_t offset) {
      return place ? frame.at(*place + offset) : nullptr;
    };
    const bool goes_back = is_reversed_ || work.direction == 1;
    const size_t time = goes_back ? steps_ - 1 - work.turn : work.turn;
    const size_t line = work.rows.begin * directions_ + work.direction;
    const size_t state = line * units_ + unit;
    args.projected = at(projected_, (time * state_floats() + line * units_) * gates_ + unit);
    args.mask = at(mask_, time * batch_ + work.rows.begin);
    args.peepholes = at(peepholes_, work.direction * 3 * units_ + unit);
    args.bias = at(bias_, work.direction * units_ + unit);
    args.hidden = work.turn == 0
                      ? at(first_hidden_, state)
                      : at(states_, (goes_back ? time + 1 : time - 1) * state_floats() + state);
    args.cell = at(work.turn == 0 ? first_cell_ : cell_, state);
    args.next_hidden = at(states_, time * state_floats() + state);
    args.next_cell = at(cell_, state);
    args.update = at(between_passes_, state);
    args.reset_hidden = at(between_passes_, state_floats() + state);
  }

  void run(const Frame& frame, const Pass& pass, Work work) const {
    for (const size_t end = work.rows.end; work.rows.begin < end; work.rows.begin = work.rows.end) {
      work.rows.end = std::min(end, work.rows.begin + kRowsPerPass);
      run_rows(frame, pass, work);
    }
  }

  void run_rows(const Frame& frame, const Pass& pass, const Work& work) const {
    GateArgs args = attributes_;
    args.pass = pass.kind;
    args.rows = work.rows.size();
    args.gate_stride = units_;
    args.state_stride = state_stride();
    args.sums = frame.scratch;
    args.sums_stride = pass.gates * chunk_;
    args.projected_stride = gates_ * state_stride();
    locate(args, frame, work, 0);

    const Segment segment{0, units_};
    GemmArgs gemm{.m = args.rows,
                  .a = pass.kind == GatePass::kGruCandidate ? args.reset_hidden : args.hidden,
                  .a_stride = state_stride(),
                  .segments = &segment,
                  .segment_count = 1,
                  .output_stride = args.sums_stride,
                  .kc = units_};
    if (rounds_symmetrically_) {
      float* rounded = frame.scratch + args.rows * args.sums_stride;
      kernels_.round_to_bytes({args.rows, units_, gemm.a, gemm.a_stride, rounded, units_},
                              *rounds_symmetrically_);
      gemm.a = rounded;
      gemm.a_stride = units_;
    }
    const size_t padded = padded_units();
    const float* weights = frame.at(pass.weights) + work.direction * padded * pass.gates * units_;
    for (size_t i = 0; i < work.chunks.size(); ++i) {
      // Going back and forth, a step starts with the weights that the last one left in the cache.
      const size_t chunk = work.turn % 2 == 0 ? work.chunks.begin + i : work.chunks.end - 1 - i;
      const size_t unit = chunk * chunk_;
      const size_t columns = std::min(chunk_, padded - unit) * pass.gates;
      const float* panels = weights + unit * pass.gates * units_;
      const size_t together = args.rows == 1 ? columns / panel_ : 0;
      kernels_.row_times_panels(gemm.a, units_, panels, together, frame.scratch);
      for (size_t column = together * panel_; column < columns; column += panel_) {
        gemm.nr = std::min(panel_, columns - column);
        gemm.panel = panels + column * units_;
        gemm.next_weights_size = gemm.nr * units_;
        gemm.next_weights = gemm.panel + gemm.next_weights_size;
        gemm.output = frame.scratch + column;
        kernels_.gemm(gemm);
      }
      args.units = std::min(chunk_, units_ - unit);
      locate(args, frame, work, unit);
      kernels_.gates(args);
    }
  }

  size_t steps_, batch_, directions_, units_, gates_;
  const Kernels& kernels_;
  size_t panel_;
  size_t chunk_;
  bool is_reversed_;
  GateArgs attributes_;
  std::optional<bool> rounds_symmetrically_;  ///< Unset if the hidden state is not rounded.
  std::vector<Pass> passes_;
  Place projected_, first_hidden_, states_;
  std::optional<Place> mask_, peepholes_, bias_, first_cell_, cell_, between_passes_;
};

}  // namespace

void add_recurrence(Schedule& schedule, const sdk::Node& node, std::span<const View> inputs,
                    std::span<const View> outputs) {
  Recurrence::add_to(schedule, std::make_shared<Recurrence>(schedule, node, inputs, outputs));
}

}  // namespace tandem::simd
