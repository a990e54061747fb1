// Makes a seeded random graph.
#pragma once

#include <algorithm>
#include <random>
#include <utility>

#include "core/simulated.hpp"
#include "graph/recurrent_operators.hpp"
#include "graph/replay.hpp"
#include "runtime/internals.hpp"

namespace tandem::test {

using graph::Ints;
using graph::ValueId;

enum class Layers { kWhole, kInShares };

/// Draws with the engine alone, because the standard's distributions differ between libraries.
class RandomGraph {
 public:
  /// A head has weights for one size of picture.
  RandomGraph(std::uint32_t seed, const Config& config, bool has_head = true)
      : engine_(seed), has_head_(has_head) {
    maps_.push_back(g_.input({between(1, 2), between(1, 20), between(5, 12), between(5, 12)}));
    for (auto layers = between(6, 18); layers > 0; --layers)
      maps_.push_back(add_layer(recent_map()));
    std::vector<ValueId> outputs;
    if (has_head) outputs.push_back(add_head(maps_.back()));
    const auto is_gpu = [](const std::string& name) {
      return name == "opencl" || name == "vulkan";
    };
    if (seed % 3 == 0 && std::ranges::none_of(config.devices, is_gpu))
      outputs.push_back(add_roi_align(recent_map()));
    const graph::Uses uses(g_.graph);
    for (const ValueId map : maps_) {
      if (uses.readers[map].empty() || between(0, 7) == 0) outputs.push_back(map);
    }
    if (seed % 2 == 0) std::ranges::copy(add_block_layers(maps_[0]), std::back_inserter(outputs));
    if (has_head && seed % 4 == 1 && std::ranges::any_of(config.devices, is_gpu))
      outputs.push_back(add_token_step(maps_[0]));
    network.emplace(g_.finish(outputs));
  }

  /// Layers often follow the one before, so that partitions are large enough for fusion.
  std::vector<Pin> random_pins(const std::vector<std::string>& devices, Layers layers) {
    std::vector<Pin> pins;
    const bool shares = layers == Layers::kInShares;
    std::string device = shares ? random_shares(devices) : pick(devices);
    for (const Plan::Layer& layer : Runtime(on_devices({"reference"})).plan(*network).layers) {
      if (between(0, shares ? 15 : 1) == 0)
        device = shares ? random_shares(devices) : pick(devices);
      pins.push_back({layer.name, device});
    }
    return pins;
  }

  std::optional<Network> network;

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[engine_() % choices.size()];
  }

  /// A share may be 0, so some layers stay whole.
  std::string random_shares(std::vector<std::string> devices) {
    std::ranges::rotate(devices, devices.begin() + between(0, std::ssize(devices) - 1));
    std::string text = pick<std::string>({"rows(", "rows(", "channels(", "batch("});
    text += devices[0] + " 3";
    for (const std::string& device : std::span(devices).subspan(1))
      text += " + " + device + " " + std::to_string(between(0, 5));
    return text + ") overlap " + std::to_string(pick(Ints{0, 0, 2, 4, 99}));
  }

  ValueId recent_map() { return between(0, 1) == 0 ? maps_.back() : pick(maps_); }

  /// Any map whose shape is that of `x`, apart from `free_axis`.
  ValueId partner(ValueId x, int free_axis) {
    std::vector<ValueId> fitting;
    for (const ValueId other : maps_) {
      Shape shape = g_.shape(other);
      if (free_axis >= 0) shape[free_axis] = g_.shape(x)[free_axis];
      if (shape == g_.shape(x)) fitting.push_back(other);
    }
    return pick(fitting);
  }

  ValueId add_conv(ValueId x) {
    const std::int64_t channels = g_.shape(x)[1];
    const std::int64_t groups = pick(Ints{1, 1, channels, channels % 2 == 0 ? 2 : 1});
    const Ints kernel = pick<Ints>({{1, 1}, {1, 1}, {3, 3}, {3, 3}, {5, 5}, {1, 7}, {3, 1}});
    const std::int64_t dilation = pick(Ints{1, 1, 1, 2});
    const std::int64_t stride = pick(Ints{1, 1, 1, 2});
    const std::int64_t top = kernel[0] / 2 * dilation;
    const std::int64_t left = kernel[1] / 2 * dilation;
    const std::int64_t outputs =
        between(0, 1) == 0 ? channels : groups * between(1, 24 / groups + 1);
    return g_.conv(x, outputs, kernel[0], kernel[1],
                   {{"group", groups},
                    {"strides", Ints{stride, stride}},
                    {"dilations", Ints{dilation, dilation}},
                    {"pads", Ints{top, left, top + pick(Ints{0, 0, 0, 1}), left}}});
  }

  ValueId add_pool(ValueId x) {
    const std::int64_t stride = between(1, 2);
    // The large window makes a sum long enough to go in blocks.
    const std::int64_t pad = pick(Ints{1, 1, 12});
    graph::Attributes window{{"kernel_shape", Ints{2 * pad + 1, 2 * pad + 1}},
                             {"strides", Ints{stride, stride}},
                             {"pads", Ints{pad, pad, pad, pad}},
                             {"ceil_mode", between(0, 1)}};
    if (between(0, 1) == 0) return g_.op("MaxPool", {x}, window);
    window["count_include_pad"] = between(0, 1);
    return g_.op("AveragePool", {x}, window);
  }

  ValueId add_reduction(ValueId x) {
    const auto op = pick<std::string>({"ReduceMean", "ReduceMin", "ReduceMax", "ReduceProd"});
    return g_.op(op, {op == "ReduceProd" ? g_.op("Tanh", {x}) : x}, {{"axis", between(1, 3)}});
  }

  /// The channels are the heads, and the rows are the sequence.
  ValueId add_attention(ValueId x) {
    const ValueId queries = g_.op("Tanh", {x});
    const ValueId keys = between(0, 1) == 0 ? x : g_.op("ReduceMean", {x}, {{"axis", 1}});
    const ValueId values = g_.op("Sigmoid", {keys});
    std::vector<ValueId> inputs{queries, keys, values};
    const bool has_past = between(0, 1) == 0;
    if (has_past || between(0, 1) == 0) {
      const ValueId all = has_past ? g_.op("Concat", {values, keys}, {{"axis", 2}}) : keys;
      const ValueId bias = g_.op("ReduceMax", {all}, {{"axis", 3}});
      inputs.push_back(g_.op("Transpose", {bias}, {{"perm", Ints{0, 1, 3, 2}}}));
    }
    if (has_past) inputs.insert(inputs.end(), {values, keys});
    const ValueId y =
        g_.op("Attention", inputs,
              {{"scale", 0.3F}, {"is_causal", between(0, 1)}, {"softcap", pick<float>({0, 0, 2})}});
    if (has_past) maps_.push_back(g_.graph.nodes.back().outputs[between(1, 2)]);
    return y;
  }

  /// As exporters write it, for the devices to take as one layer.
  ValueId add_spelt_attention(ValueId x) {
    const ValueId keys = g_.op("Transpose", {x}, {{"perm", Ints{0, 1, 3, 2}}});
    ValueId scores = g_.op("MatMul", {g_.op("Tanh", {x}), keys});
    scores = g_.op("Mul", {scores, g_.random_constant({}, 0.2F, 0.5F)});
    if (between(0, 1) == 0)
      scores = g_.op("Add", {scores, g_.op("ReduceMin", {keys}, {{"axis", 2}})});
    return g_.op("MatMul", {g_.op("Softmax", {scores}), x});
  }

  /// Element-wise layers that branch and meet, behind a transpose and perhaps a roll, and then a
  /// normalisation or a reduction.
  ValueId add_token_layers(ValueId input) {
    const auto tokens = [&](ValueId map) {
      return g_.op("Transpose", {map}, {{"perm", Ints{0, 2, 3, 1}}});
    };
    const std::int64_t channels = 4 * between(4, 5);
    ValueId y = tokens(g_.conv(input, channels, 1, 1));
    Shape part = g_.shape(y);
    // Its slices hold for one size of picture.
    if (has_head_ && part[1] > 1 && between(0, 1) == 0) {
      const std::int64_t height = std::exchange(part[1], 1);
      const ValueId first = g_.op("Slice", {y}, {{"starts", Ints(4)}, {"shape", part}});
      part[1] = height - 1;
      const ValueId rest = g_.op("Slice", {y}, {{"starts", Ints{0, 1, 0, 0}}, {"shape", part}});
      y = g_.op("Concat", {rest, first}, {{"axis", 1}});
    }
    const ValueId other = tokens(g_.conv(input, channels, 1, 1));
    y = g_.op(pick<std::string>({"Add", "Add", "Sub", "Mul"}), {y, other});
    if (between(0, 2) == 0) {
      const ValueId gate = g_.op("Sigmoid", {g_.op("Sub", {g_.random_constant({}), y})});
      y = g_.op("Sub", {g_.op("Mul", {y, g_.random_constant({channels})}), gate});
    }
    const ValueId z =
        between(0, 2) == 0
            ? g_.op("ReduceMean", {g_.op("Mul", {y, y})}, {{"axis", between(1, 3)}})
            : g_.op("LayerNormalization", {y, g_.random_constant({channels})}, {{"epsilon", 0.1F}});
    y = g_.op("Add", {g_.op("Tanh", {z}), between(0, 1) == 0 ? y : other});
    return g_.op("Transpose", {y}, {{"perm", Ints{0, 3, 1, 2}}});
  }

  ValueId add_excitation(ValueId input) {
    const std::int64_t channels = 4 * between(1, 10);
    const ValueId x = g_.conv(input, channels, 1, 1);
    ValueId y = g_.op("AveragePool", {x}, {{"kernel_shape", Ints{g_.shape(x)[2], g_.shape(x)[3]}}});
    y = g_.op(pick<std::string>({"Relu", "HardSwish"}), {g_.conv(y, between(1, 9), 1, 1)});
    y = g_.op(pick<std::string>({"Sigmoid", "HardSigmoid"}), {g_.conv(y, channels, 1, 1)});
    return g_.op("Mul", {x, y});
  }

  /// Both choices agree where the condition turns, so rounding cannot make a large difference.
  ValueId add_choice(ValueId x) {
    const ValueId bound = between(0, 1) == 0 ? g_.random_constant({}) : add_reduction(x);
    const ValueId is_low = g_.op(pick<std::string>({"Less", "LessOrEqual"}), {x, bound});
    const ValueId gap = g_.op("Sub", {bound, x});
    if (between(0, 1) == 0)
      return g_.op("Where", {is_low, g_.op("Add", {x, g_.op("Tanh", {gap})}), x});
    const auto to = static_cast<std::int64_t>(DataType::kFloat32);
    return g_.op("Add", {x, g_.op("Mul", {gap, g_.op("Cast", {is_low}, {{"to", to}})})});
  }

  ValueId add_rms_norm(ValueId x) {
    if (between(0, 1) == 0)
      return g_.op("RMSNormalization", {x}, {{"axis", between(2, 3)}, {"epsilon", 0.1F}});
    const ValueId tokens = g_.op("Transpose", {x}, {{"perm", Ints{0, 2, 3, 1}}});
    const ValueId y = g_.op("RMSNormalization", {tokens, g_.random_constant({g_.shape(x)[1]})},
                            {{"epsilon", 0.1F}});
    return g_.op("Transpose", {y}, {{"perm", Ints{0, 3, 1, 2}}});
  }

  /// The columns are the sequences. The steps are a fixed number, since a GPU takes no other.
  ValueId add_recurrence(ValueId x) {
    const graph::RecurrentCell& cell = graph::kRecurrentCells.at(between(0, 2));
    const std::int64_t units = between(1, 20);
    const auto swapped = [&](ValueId value, const Ints& order) {
      return g_.op("Transpose", {value}, {{"perm", order}});
    };
    const ValueId row =
        g_.op("ReduceMean", {g_.op("ReduceMean", {x}, {{"axis", 0}})}, {{"axis", 2}});
    const auto for_each_column = [&](std::int64_t count, const Ints& shape) {
      return g_.op("Reshape", {swapped(g_.conv(row, count, 1, 1), {3, 1, 0, 2})},
                   {{"shape", shape}});
    };
    const std::int64_t steps = between(1, 5);
    const ValueId projected =
        for_each_column(steps * cell.gates * units, {-1, steps, 1, cell.gates * units});
    const ValueId state = for_each_column(units, {-1, 1, units});
    std::vector inputs{swapped(projected, {1, 0, 2, 3}),
                       g_.random_constant({1, cell.gates * units, units}, -0.2F, 0.2F),
                       g_.op("Tanh", {state})};
    graph::Attributes attributes{{"direction", pick<std::string>({"forward", "reverse"})}};
    if (cell.name == "LSTM") inputs.push_back(state);
    if (cell.name == "GRU") {
      inputs.push_back(g_.random_constant({1, units}));
      attributes["linear_before_reset"] = between(0, 1);
    }
    return swapped(g_.op(cell.op, inputs, attributes), {2, 3, 0, 1});
  }

  ValueId add_layer(ValueId x) {
    const Shape shape = g_.shape(x);
    const Shape channels{shape[1]};
    switch (between(0, 15)) {
      case 0: return add_pool(x);
      case 1: {
        const ValueId y = g_.op("Relu", {x});
        if (between(0, 2) != 0) return y;
        return g_.op("Add", {g_.op("Mul", {y, g_.random_constant({1})}), g_.random_constant({1})});
      }
      case 2: return g_.op(pick<std::string>({"Tanh", "Sigmoid", "HardSwish", "Elu", "Gelu"}), {x});
      case 3: return g_.op("Clip", {x}, {{"min", -0.5F}, {"max", 1.F}});
      case 4:
      case 5: return g_.op(pick<std::string>({"Add", "Add", "Max"}), {x, partner(x, -1)});
      case 6: return g_.op("Mul", {x, g_.op("Sigmoid", {partner(x, -1)})});
      case 7: {
        const auto axis = static_cast<int>(pick(Ints{1, 1, 1, 2}));
        return g_.op("Concat", {partner(x, axis), x}, {{"axis", axis}});
      }
      case 8:
        return g_.op("BatchNormalization",
                     {x, g_.random_constant(channels), g_.random_constant(channels),
                      g_.random_constant(channels), g_.random_constant(channels, 0.5, 2)});
      case 9:
        switch (between(0, 4)) {
          case 0: return g_.op("LRN", {x}, {{"size", 3}, {"alpha", 0.1F}});
          case 1: return g_.op("Transpose", {x}, {{"perm", Ints{0, 3, 1, 2}}});
          case 2: return g_.op("Reshape", {x}, {{"shape", Ints{0, shape[2], shape[1], shape[3]}}});
          case 3: return g_.op("Add", {x, add_reduction(x)});
          default: return g_.op("Sub", {g_.random_constant({shape[3]}), x});
        }
      case 10: return between(0, 2) == 0 ? add_rms_norm(x) : add_attention(x);
      case 11: return between(0, 2) == 0 ? add_spelt_attention(x) : add_token_layers(x);
      // A window over the whole picture holds for one size.
      case 15: return has_head_ && between(0, 1) == 0 ? add_excitation(x) : add_choice(x);
      default: return between(0, 11) == 0 ? add_recurrence(x) : add_conv(x);
    }
  }

  /// The GPU plugins have no kernel for this, nor for BitCast.
  ValueId add_roi_align(ValueId x) {
    const std::int64_t count = between(1, 5);
    const ValueId images =
        g_.constant(float_tensor({count}, std::vector<float>(count)).converted(DataType::kInt64));
    const ValueId bins = g_.op("RoiAlign", {x, g_.random_constant({count, 4}, -2, 12), images},
                               {{"mode", pick<std::string>({"avg", "max"})},
                                {"output_height", between(1, 3)},
                                {"output_width", between(1, 3)},
                                {"sampling_ratio", between(0, 2)}});
    const auto read_as = [&](ValueId value, DataType type) {
      return g_.op("BitCast", {value}, {{"to", static_cast<std::int64_t>(type)}});
    };
    return g_.op("Sigmoid", {read_as(read_as(bins, DataType::kInt32), DataType::kFloat32)});
  }

  /// The input has only signs and the scales have few digits, so rounding them changes nothing.
  std::vector<ValueId> add_block_layers(ValueId image) {
    ValueId x = g_.op("Transpose", {g_.op("Sign", {image})}, {{"perm", Ints{0, 2, 3, 1}}});
    x = g_.op("Concat", std::vector(between(1, 7), x), {{"axis", 3}});
    if (between(0, 1) == 0)
      x = g_.op("ReduceMax", {g_.op("ReduceMax", {x}, {{"axis", 1}})}, {{"axis", 2}});
    const std::int64_t columns = between(1, 70);
    const auto add = [&](const char* op, ValueId first, std::int64_t rows, std::int64_t width,
                         graph::Attributes attributes) {
      const std::int64_t bits = pick(Ints{4, 4, 8});
      const std::int64_t block = pick(Ints{16, 32, 32, 64});
      const Shape table{rows, (width + block - 1) / block};
      const auto whole = [&](const Shape& shape, float end) {
        return random_tensor(shape, engine_(), 0, end - 0.01F).converted(DataType::kUint8);
      };
      Tensor scales = whole(table, 16).converted(DataType::kFloat32);
      for (float& scale : scales.values<float>())
        scale = (scale - 7.5F) / static_cast<float>(16 << bits);
      std::vector inputs{first, g_.constant(whole({rows, table[1] * block * bits / 8}, 256)),
                         g_.constant(scales)};
      if (between(0, 1) == 0)
        inputs.push_back(g_.constant(whole(table, static_cast<float>(1 << bits))));
      attributes.insert({{"bits", bits}, {"block", block}});
      return g_.op(op, inputs, attributes);
    };
    const auto product = [&] {
      const ValueId y =
          add("BlockMatMul", x, columns, g_.shape(x)[3], {{"may_round", pick(Ints{0, 1, 1})}});
      return between(0, 1) == 0 ? y : g_.op("Add", {y, g_.random_constant({columns})});
    };
    const ValueId gate = product();
    const ValueId gated = g_.op("Mul", {g_.op("Mul", {gate, g_.op("Sigmoid", {gate})}), product()});
    const ValueId indices =
        g_.op("Cast", {x}, {{"to", static_cast<std::int64_t>(DataType::kInt32)}});
    return {g_.op("Add", {product(), gated}),
            add("BlockGather", indices, 21, columns % 23 + 1, {{"width", columns % 23 + 1}})};
  }

  /// A decoder's layer for one token: a normalised product by blocks, a rotation, attention to a
  /// cache, and a gated product.
  ValueId add_token_step(ValueId map) {
    const Shape shape = g_.shape(map);
    const ValueId cache =
        g_.op("MatMul", {g_.op("Tanh", {map}), g_.random_constant({shape[3], 16})});
    const auto product = [&](ValueId x) {
      const Tensor numbers = random_tensor({16, 8}, engine_(), 0, 255).converted(DataType::kUint8);
      return g_.op("BlockMatMul",
                   {x, g_.constant(numbers), g_.random_constant({16, 1}, 0.01F, 0.05F)},
                   {{"bits", 4}, {"block", 16}});
    };
    const auto scaled = [&](ValueId x) { return g_.op("Mul", {x, g_.random_constant({16})}); };
    const ValueId first =
        g_.op("Slice", {cache}, {{"starts", Ints{0, 0, 0, 0}}, {"shape", Ints{1, 1, 1, 16}}});
    const ValueId past = g_.op("Reshape", {cache}, {{"shape", Ints{1, 1, -1, 16}}});
    const ValueId token = g_.op("RMSNormalization", {first, g_.random_constant({16})});
    const ValueId key = product(token);
    const ValueId value = product(token);
    const ValueId query = g_.op(pick<std::string>({"Add", "Sub"}), {scaled(key), scaled(value)});
    const ValueId y = g_.op("Attention", {query, key, value, g_.random_constant({1}), past, past},
                            {{"scale", 0.3F}, {"is_causal", between(0, 1)}});
    return product(g_.op("Mul", {y, key}));
  }

  ValueId add_head(ValueId x) {
    const ValueId flat = g_.op("Reshape", {x}, {{"shape", Ints{0, -1}}});
    const ValueId weights = g_.random_constant({7, g_.shape(flat)[1]}, -0.05F, 0.05F);
    return g_.op("Softmax", {g_.op("Gemm", {flat, weights}, {{"transB", 1}})});
  }

  std::mt19937 engine_;
  bool has_head_;
  GraphMaker g_;
  std::vector<ValueId> maps_;
};

}  // namespace tandem::test
