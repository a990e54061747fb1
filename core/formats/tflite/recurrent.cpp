// Lowers the RNN operators and SVDF, and what the LSTM operators do around their cells.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.hpp"
#include "formats/tflite/recurrent_operands.hpp"
#include "formats/tflite/variables.hpp"
#include "graph/recurrent_operators.hpp"

namespace tandem::tflite {
namespace {

Term lower_rnn_direction(const RecurrentOperands& in, const Term& x, bool is_backward) {
  if (in.is_integer()) in.layer().refuse("an integer input is not supported");
  const std::size_t first = is_backward ? 5 : 1;
  const Dim steps = x.dim(0);
  const Dim batch = x.dim(1);
  const Dim units = in.rows_of(first);
  const Term projected =
      in.as_seen_by(first, x.reshape({steps * batch, x.dim(2)}))
          .combine("Gemm", {in.real(first, Dims{units, x.dim(2)}), in.real(first + 2, Dims{units})},
                   {{"transB", 1}})
          .reshape({steps, batch, units});
  const Term weights = in.real(first + 1, Dims{units, units});
  Term hidden = in.real(first + 3, Dims{batch, units});
  const auto attributes = recurrence_attributes(in.layer().options(), 1, is_backward);
  const auto step = [&](const Term& input) {
    return hidden = in.activated(
               in.as_seen_by(first + 1, hidden).combine("Gemm", {weights, input}, {{"transB", 1}}));
  };
  const Term states =
      !attributes || in.layer().is_quantised(first + 1)
          ? unrolled(projected, is_backward, step)
          : projected.unsqueeze(2)
                .combine("RNNRecurrence", {weights.unsqueeze(0), hidden.unsqueeze(1)}, *attributes)
                .squeeze(2);
  in.set_state(states.slice(0, is_backward ? Dim(0) : steps - 1, 1).squeeze(0), first + 3);
  return states;
}

void lower_sequence(TfliteLayer& layer) {
  const Operator& op = layer.source();
  if (op.options.basic_kernel) layer.refuse("the basic kernel is not supported");
  if (op.options.diagonal_recurrence) layer.refuse("diagonal recurrent weights are not supported");
  const bool is_lstm = op.name.ends_with("LSTM");
  const bool is_one_step = op.name.find("SEQUENCE") == std::string::npos;
  const bool has_two_directions = op.name.starts_with("BIDIRECTIONAL");
  if (has_two_directions && layer.has_input(is_lstm ? 39 : 9))
    layer.refuse("an auxiliary input is not supported");
  const std::size_t results = has_two_directions && !op.options.merge_outputs ? 2 : 1;
  if (layer.output_count() != results + state_operands(op).size())
    layer.refuse(fmt::format("it must have {} output(s), and be in the main subgraph", results));

  const RecurrentOperands in(layer);
  const auto time_major = [&](const Term& x) {
    return op.options.time_major ? x : x.transpose({1, 0, 2});
  };
  Term x = in.is_integer() ? in.stored(0) : in.real(0);
  if (x.rank() != (is_one_step ? 2 : 3))
    layer.refuse(fmt::format("its input cannot be {}", to_string(x.dims())));
  x = is_one_step ? x.unsqueeze(0) : time_major(x);
  const auto direction = [&](bool is_backward) {
    const Term y = (is_lstm ? lower_lstm_direction : lower_rnn_direction)(in, x, is_backward);
    return is_one_step ? y.squeeze(0) : time_major(y);
  };
  Term y = direction(false);
  if (has_two_directions && results == 1) y = y.concat(2, direction(true));
  if (results == 2) in.set_output(direction(true), 1);
  in.set_output(y, 0);
}

/// Whole numbers times a scale, rounded as in `rescaled`, whose second rounding takes a little less
/// than a half away from zero. Floats can differ from that in the last step, which is harmless
/// where nothing is fed back.
Term rescaled_in_floats(const Term& x, float scale) {
  int exponent = 0;
  const float lead = 0.5F / std::frexp(scale, &exponent);
  const Term led = exponent < 0 ? x.apply("Clip", {{"min", -lead}, {"max", lead}}) + x : x;
  return (led * scale).apply("Round");
}

/// The format's sums are int32. Trained weights are too small to overflow them, and skip this.
Term wrapped_if_needed(const Term& sums, const std::vector<Term>& weights_and_bias) {
  double bound = 0;
  for (const Term& operand : weights_and_bias) {
    const std::optional<graph::Constant> known = sums.layer().constant(operand.id());
    double largest = std::numeric_limits<double>::infinity();
    if (known) {
      const Tensor content = known->read();
      largest = std::fabs(
          std::ranges::max(content.values<float>(), {}, [](float x) { return std::fabs(x); }));
    }
    const Dim terms = operand.rank() == 1 ? Dim(1) : operand.dim(1) * operand.dim(2) * -INT16_MIN;
    bound += largest * static_cast<double>(terms.pin());
  }
  return bound <= INT32_MAX ? sums : (sums * 0x1p-32).apply("Round") * -0x1p32 + sums;
}

/// Each filter projects the input to one number, and then weighs the last few of those. The state
/// is batch x memory x filters, unlike the file's, so that this is a depthwise convolution.
void lower_svdf(TfliteLayer& layer) {
  const RecurrentOperands in(layer);
  const Dim filters = in.rows_of(1);
  const Placed time_weights = layer.stored_input(2);
  const std::int64_t rank = layer.options().rank;
  if (rank < 1 || filters % rank != 0 || time_weights.rank() != 2 ||
      layer.stored_input().rank() != 2)
    layer.refuse(
        fmt::format("its inputs do not fit {} filters of rank {}", filters.sample(), rank));
  const Dim memory = time_weights.shape[1];
  const Dim units = filters / rank;
  const Dim batch = layer.stored_input().shape[0];
  const Dims weight_shape{filters, layer.stored_input().shape[1]};
  const auto numbers = [&](std::size_t index, const Dims& shape) {
    return in.is_integer() ? in.stored(index, shape).cast(DataType::kFloat32)
                           : in.real(index, shape);
  };
  const auto project = [&] {
    if (!in.is_integer())
      return in.as_seen_by(1, in.real(0))
          .combine("Gemm", {in.real(1, weight_shape)}, {{"transB", 1}});
    if (layer.type(time_weights) != DataType::kInt16 || in.grid(4).zero != 0)
      layer.refuse("its time weights and its state must be int16, with a zero point of 0");
    const Term sums = in.integer_product(in.stored(0), in.grid(0).zero, in.stored(1, weight_shape));
    return rescaled_in_floats(sums.cast(DataType::kFloat32),
                              in.grid(0).scale * in.grid(1).scale / in.grid(4).scale)
        .apply("Clip", {{"min", float{INT16_MIN}}, {"max", float{INT16_MAX}}});
  };
  Term history = project();
  const Term before = in.stored(4, Dims{batch, memory * filters});
  if (memory > 1) history = before.slice(1, filters, (memory - 1) * filters).concat(1, history);
  in.set_state(history, 4);

  std::vector operands{numbers(2, {filters, memory}).reshape({units, rank, memory, 1})};
  if (layer.has_input(3)) operands.push_back(numbers(3, {units}));
  const Term y = history.reshape({batch, memory, 1, filters})
                     .transpose({0, 3, 1, 2})
                     .combine("Conv", operands, {{"group", units.pin()}})
                     .reshape({batch, units});
  if (!in.is_integer()) return in.set_output(in.activated(y), 0);
  // The format's integer form leaves the activation to the range of the output.
  const auto [scale, zero] = in.grid_of(layer.source().outputs[0]);
  const graph::Attributes steps{
      {"scale", std::vector{scale / (in.grid(4).scale * in.grid(2).scale)}},
      {"zero", Ints{zero}},
      {"to", static_cast<std::int64_t>(DataType::kInt8)}};
  in.set_output(wrapped_if_needed(y, operands).apply("Quantize", steps), 0);
  layer.keep_in_float32();
}

}  // namespace

Term RecurrentOperands::checked(const Placed& tensor, std::size_t index,
                                const std::optional<Dims>& shape) const {
  if (shape && tensor.shape != *shape) {
    layer_.refuse(fmt::format("input {} must be {}, but is {}", index, to_string(*shape),
                              to_string(tensor.shape)));
  }
  return {layer_, layer_.dense(tensor)};
}

Term RecurrentOperands::real(std::size_t index, const std::optional<Dims>& shape) const {
  if (layer_.type(layer_.stored_input(index)) == DataType::kUint8)
    layer_.refuse(fmt::format("input {} is uint8; convert the model again", index));
  return checked(layer_.input(index), index, shape);
}

Term RecurrentOperands::stored(std::size_t index, const std::optional<Dims>& shape) const {
  return checked(layer_.stored_input(index), index, shape);
}

Dim RecurrentOperands::rows_of(std::size_t index) const {
  const Placed matrix = layer_.stored_input(index);
  if (matrix.rank() != 2) layer_.refuse(fmt::format("input {} must be a matrix", index));
  return matrix.shape[0].pin();
}

RecurrentOperands::Grid RecurrentOperands::grid(std::size_t index) const {
  layer_.stored_input(index);
  return grid_of(layer_.source().inputs[index]);
}

RecurrentOperands::Grid RecurrentOperands::grid_of(TensorId id) const {
  if (id == kNoTensor) layer_.refuse("the tensor that holds one of its scales is missing");
  const TensorRecord& record = layer_.record(id);
  if (!record.scales || std::get<std::vector<float>>(record.scales->at("scale")).size() != 1)
    layer_.refuse(fmt::format("tensor '{}' must have one scale", record.name));
  return {std::get<std::vector<float>>(record.scales->at("scale"))[0],
          std::get<Ints>(record.scales->at("zero"))[0]};
}

bool RecurrentOperands::is_integer() const {
  const DataType type = layer_.type(layer_.stored_input());
  if (type != DataType::kFloat32 && type != DataType::kInt8)
    layer_.refuse(fmt::format("an input of {} is not supported", to_string(type)));
  return type == DataType::kInt8;
}

Term RecurrentOperands::as_seen_by(std::size_t weights, const Term& x) const {
  if (!layer_.is_quantised(weights)) return x;
  return {layer_, graph::rounded_to_bytes<LayerWriter>(layer_, x.id(),
                                                       !layer_.options().asymmetric_inputs)};
}

Term RecurrentOperands::integer_product(const Term& x, std::int64_t zero, const Term& weights,
                                        const std::optional<Term>& bias) const {
  const Term sums = x.combine("QMatMul", {weights.transpose({1, 0})},
                              {{"x_zero", zero},
                               {"w_zero", Ints(weights.dim(0).pin(), 0)},
                               {"to", static_cast<std::int64_t>(DataType::kInt32)}});
  // Apart from the product, so that the model can be written as ONNX.
  return bias ? sums + *bias : sums;
}

Term RecurrentOperands::activated(const Term& x) const {
  return {layer_,
          layer_.activated(Placed::dense(x.id(), x.dims()), layer_.options().activation).value};
}

void RecurrentOperands::set_output(const Term& stored_value, std::size_t index) const {
  layer_.set_stored_output(Placed::dense(stored_value.id(), stored_value.dims()), index);
}

void RecurrentOperands::set_state(const Term& stored_value, std::size_t operand) const {
  const std::vector<std::size_t> all = state_operands(layer_.source());
  set_output(stored_value, layer_.output_count() - (all.end() - std::ranges::find(all, operand)));
}

Term concatenated(const std::vector<Term>& parts, std::int64_t axis) {
  if (parts.size() == 1) return parts[0];
  return parts[0].combine("Concat", {parts.begin() + 1, parts.end()}, {{"axis", axis}});
}

Term unrolled(const Term& sequence, bool is_reversed,
              const std::function<Term(const Term&)>& step) {
  constexpr std::int64_t kMostSteps = 2048;
  const std::int64_t steps = sequence.dim(0).pin();
  if (steps < 1 || steps > kMostSteps) {
    sequence.layer().refuse(
        fmt::format("this form of it takes 1 to {} steps in a run, but has {}", kMostSteps, steps));
  }
  std::vector<Term> results;
  results.reserve(steps);
  for (std::int64_t turn = 0; turn < steps; ++turn)
    results.push_back(step(sequence.at(0, is_reversed ? steps - 1 - turn : turn)).unsqueeze(0));
  if (is_reversed) std::ranges::reverse(results);
  return concatenated(results, 0);
}

std::optional<graph::Attributes> recurrence_attributes(const Options& options, std::size_t count,
                                                       bool is_backward) {
  if (options.activation != FusedActivation::kTanh && options.activation != FusedActivation::kRelu)
    return {};
  std::vector functions(count, graph::find_gate_function(
                                   options.activation == FusedActivation::kTanh ? "Tanh" : "Relu"));
  if (count > 1) functions[0] = graph::find_gate_function("Sigmoid");
  graph::Attributes attributes = graph::gate_attributes(functions);
  attributes["direction"] = std::string(is_backward ? "reverse" : "forward");
  return attributes;
}

void add_recurrent_lowerings(Lowerings& table) {
  for (const char* name : {"BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "LSTM",
                           "RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"})
    table[name] = lower_sequence;
  table["SVDF"] = lower_svdf;
}

}  // namespace tandem::tflite
