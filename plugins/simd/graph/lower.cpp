#include "simd/graph/lower.hpp"

#include <algorithm>

#include "simd/graph/methods.hpp"
#include "simd/graph/network.hpp"
#include "simd/steps/elementwise.hpp"
#include "simd/steps/normalize.hpp"
#include "simd/steps/sliding.hpp"
#include "simd/steps/strassen.hpp"
#include "simd/steps/winograd.hpp"

namespace tandem::simd {
namespace {

Dims inverse(const Dims& order) {
  Dims result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = i;
  return result;
}

/// With leading axes of extent 1 added.
View with_rank(const View& view, size_t rank) {
  Dims dims(rank - view.dims.size(), 1);
  dims.insert(dims.end(), view.dims.begin(), view.dims.end());
  return view.broadcast(dims);
}

class Lowering {
 public:
  Lowering(const sdk::Graph& graph, bool allow_winograd, Schedule& schedule)
      : schedule_(schedule),
        allow_winograd_(allow_winograd),
        network_(graph),
        plans_(network_.layers.size()),
        views_(network_.dims.size()),
        homes_(network_.dims.size()),
        lowered_(network_.layers.size()) {
    if (allow_winograd) plans_ = choose_winograd(schedule, graph, network_);
    bind_edges(graph);
    place_concatenations();
  }

  void run() {
    for (size_t i = 0; i < network_.layers.size(); ++i) {
      if (lowered_[i]) continue;
      schedule_.begin_step({});
      const Layer& layer = take(i);
      lower_layer(layer, plans_[i]);
    }
    for (size_t tensor = 0; tensor < homes_.size(); ++tensor) {
      if (!network_.is_output[tensor] || views_[tensor]->same_elements(*homes_[tensor])) continue;
      schedule_.begin_step({});
      add_copy(schedule_, *views_[tensor], *homes_[tensor]);
    }
  }

 private:
  void bind_edges(const sdk::Graph& graph) {
    const auto edge = [&](Place place, std::uint32_t tensor) {
      const Dims& dims = network_.dims[tensor];
      return View::packed(
          place, dims,
          graph.value(tensor).channels_last() ? kChannelsLast : dense_order(dims.size()));
    };
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      const std::uint32_t tensor = graph.inputs()[i];
      views_[tensor] = edge(schedule_.add_argument(Buffer::Kind::kInput, i), tensor);
    }
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const std::uint32_t tensor = graph.outputs()[i];
      homes_[tensor] = edge(schedule_.add_argument(Buffer::Kind::kOutput, i), tensor);
    }
    for (std::uint32_t i = 0; i < graph.value_count(); ++i) {
      if (graph.value(i).is_constant()) views_[i] = edge(schedule_.add_constant(graph.value(i)), i);
    }
  }

  /// Offers each input of a concatenation its slice of the result to be computed in.
  void place_concatenations() {
    for (size_t i = network_.layers.size(); i-- > 0;) {
      const Layer& layer = network_.layers[i];
      if (layer.kind != Kind::kConcat) continue;
      const Dims& dims = network_.dims[layer.output];
      std::optional<View>& home = homes_[layer.output];
      if (!home) {
        const bool images = dims.size() == 4 && layer.axis == 1;
        home = schedule_.add_temporary(dims, images ? kChannelsLast : dense_order(dims.size()));
      }
      for_each_slice(layer, [&](size_t input, const View& slice) {
        if (!homes_[input]) homes_[input] = slice;
      });
    }
  }

  template <class Body>
  void for_each_slice(const Layer& concat, Body body) {
    size_t begin = 0;
    for (const size_t input : concat.inputs) {
      const size_t extent = network_.dims[input][concat.axis];
      body(input, homes_[concat.output]->slice(concat.axis, begin, extent));
      begin += extent;
    }
  }

  /// Makes a layer part of the current step.
  const Layer& take(size_t index) {
    const Layer& layer = network_.layers[index];
    lowered_[index] = true;
    std::vector<std::uint32_t>& nodes = schedule_.steps.back().nodes;
    nodes.insert(nodes.end(), layer.nodes.begin(), layer.nodes.end());
    return layer;
  }

  /// Whether a layer can be computed now, given its first input.
  bool is_ready(size_t index) const {
    const Dims inputs = network_.layers[index].all_inputs();
    return !lowered_[index] && std::all_of(inputs.begin() + 1, inputs.end(),
                                           [&](size_t input) { return views_[input].has_value(); });
  }

  /// The tensor with its axes in this order, as a matrix. Later readers share any copy.
  View read_rows(size_t tensor, const Dims& order) {
    View rows = as_rows(schedule_, views_[tensor]->permuted(order));
    if (!schedule_.is_constant(views_[tensor]->place) && !homes_[tensor]) {
      views_[tensor] = rows.permuted(inverse(order));
    }
    return rows;
  }

  /// Likewise for a tensor that is about to be computed.
  View write_rows(size_t tensor, const Dims& order) {
    const std::optional<View>& home = homes_[tensor];
    views_[tensor] = home && home->permuted(order).matrix()
                         ? *home
                         : schedule_.add_temporary(network_.dims[tensor], order);
    return views_[tensor]->permuted(order);
  }

  /// An elementwise result follows the layout of the first computed input of its own shape.
  View write_like_inputs(const Layer& layer) {
    const Dims& dims = network_.dims[layer.output];
    const auto model = std::ranges::find_if(layer.inputs, [&](size_t input) {
      return network_.dims[input] == dims && !schedule_.is_constant(views_[input]->place);
    });
    const Dims order =
        model != layer.inputs.end() ? views_[*model]->order() : dense_order(dims.size());
    const std::optional<View>& home = homes_[layer.output];
    const bool fits = home && (dims.empty() || home->order().back() == order.back());
    return *(views_[layer.output] = fits ? *home : schedule_.add_temporary(dims, order));
  }

  std::optional<Place> bias_of(const Layer& layer) {
    if (!layer.bias) return std::nullopt;
    return read_rows(*layer.bias, {0}).place;
  }

  Destination destination_of(const Layer& layer, const Dims& order) {
    Destination destination{.bias = bias_of(layer), .activation = layer.activation};
    if (layer.addend) {
      View addend = *views_[*layer.addend];
      if (layer.addend_scale != 1) {
        const View scaled = schedule_.add_temporary(addend.dims, addend.order());
        add_activation(schedule_, {.function = Function::kScale, .alpha = layer.addend_scale},
                       addend, scaled);
        addend = scaled;
      }
      addend = addend.broadcast(network_.dims[layer.output]).permuted(order);
      destination.addend = as_rows(schedule_, addend).matrix();
    }
    destination.output = *write_rows(layer.output, order).matrix();
    return destination;
  }

  Filter filter_of(const Layer& layer) {
    return {*views_[layer.inputs[1]], destination_of(layer, kChannelsLast)};
  }

  bool allows_strassen(const Layer& layer) const {
    return allow_winograd_ && Network::is_pointwise(layer) && layer.method != Method::kGemm &&
           layer.method != Method::kDirect;
  }

  void lower_convolution(const Layer& layer, const std::optional<WinogradPlan>& plan) {
    const ConvolutionShape shape = network_.shape(layer);
    if (shape.is_depthwise()) return lower_sliding(layer, Reduction::kWeightedSum);
    const size_t input = layer.inputs[0];
    // A convolution that copies its input anyway, to pad it, changes the layout on the way.
    const bool pads = plan ? plan->folded : shape.window.is_padded();
    const View image =
        pads ? views_[input]->permuted(kChannelsLast) : read_rows(input, kChannelsLast);
    if (plan) return add_winograd(schedule_, *plan, shape, image, filter_of(layer));

    Dims siblings;
    bool strassen = allows_strassen(layer);
    for (const size_t reader : network_.readers[input]) {
      const Layer& other = network_.layers[reader];
      if (Network::is_pointwise(layer) && Network::is_pointwise(other) &&
          other.inputs[0] == input && !other.addend && is_ready(reader)) {
        strassen &= allows_strassen(take(reader));
        siblings.push_back(reader);
      }
    }
    std::vector<Filter> filters{filter_of(layer)};
    for (const size_t sibling : siblings) filters.push_back(filter_of(network_.layers[sibling]));
    if (strassen && try_strassen(schedule_, image, filters)) return;
    add_convolution(schedule_, shape, image, filters);
  }

  void lower_sliding(const Layer& layer, Reduction reduction) {
    ConvolutionShape shape = network_.shape(layer);
    const size_t multiplier = shape.output[3] / shape.input[3];
    const size_t input = layer.inputs[0];
    const View image =
        multiplier == 1
            ? read_rows(input, kChannelsLast)
            : repeat_channels(schedule_, views_[input]->permuted(kChannelsLast), multiplier);
    const Sliding sliding(schedule_, reduction, shape, image,
                          layer.kind == Kind::kConv ? views_[layer.inputs[1]] : std::nullopt,
                          layer.counts_padding, bias_of(layer), layer.activation);
    if (const auto reader = network_.sole_reader(layer.output)) {
      const Layer& next = network_.layers[*reader];
      if (Network::is_pointwise(next) && next.inputs[0] == layer.output && is_ready(*reader) &&
          Sliding::suits_pointwise(schedule_, shape)) {
        return sliding.add_with_pointwise(schedule_, filter_of(take(*reader)),
                                          allows_strassen(next));
      }
    }
    sliding.add_to(schedule_, *write_rows(layer.output, kChannelsLast).matrix());
  }

  void lower_matrix_product(const Layer& layer) {
    const Dims& dims = network_.dims[layer.output];
    const auto operand = [&](size_t input, bool transposed) {
      const View& view = *views_[layer.inputs[input]];
      return transposed ? view.permuted({1, 0}) : with_rank(view, dims.size());
    };
    const View left = operand(0, layer.transposes_left);
    const View right = operand(1, layer.transposes_right);
    add_matrix_product(schedule_, left, right, Dims(dims.begin(), dims.end() - 2),
                       layer.product_scale, destination_of(layer, dense_order(dims.size())));
  }

  void lower_along_axis(const Layer& layer, size_t axis) {
    Dims order = views_[layer.inputs[0]]->order();
    std::erase(order, axis);
    order.push_back(axis);
    const View input = read_rows(layer.inputs[0], order);
    const View output = write_rows(layer.output, order);
    if (layer.kind == Kind::kLrn) return add_lrn(schedule_, layer.lrn, input, output);
    add_softmax(schedule_, input, output);
  }

  void lower_elementwise(const Layer& layer) {
    const View output = write_like_inputs(layer);
    std::vector<View> inputs;
    for (const size_t input : layer.inputs) {
      const bool is_statistic = layer.kind == Kind::kBatchNorm && !inputs.empty();
      inputs.push_back(is_statistic ? read_rows(input, {0})
                                    : views_[input]->broadcast(output.dims));
    }
    if (layer.kind == Kind::kActivation) {
      add_activation(schedule_, layer.activation, inputs[0], output);
    } else if (layer.kind == Kind::kBatchNorm) {
      add_batch_norm(schedule_, inputs, layer.epsilon, layer.activation, output);
    } else {
      add_arithmetic(schedule_, layer.arithmetic, inputs, layer.activation, output);
    }
  }

  void lower_concat(const Layer& layer) {
    for_each_slice(layer, [&](size_t input, const View& slice) {
      if (!views_[input]->same_elements(slice)) add_copy(schedule_, *views_[input], slice);
    });
    views_[layer.output] = homes_[layer.output];
  }

  void lower_reshape(const Layer& layer) {
    const View& input = *views_[layer.inputs[0]];
    const Dims& dims = network_.dims[layer.output];
    views_[layer.output] = input.reshaped(dims);
    if (views_[layer.output]) return;
    const View dense = schedule_.add_temporary(input.dims, dense_order(input.dims.size()));
    add_copy(schedule_, input, dense);
    views_[layer.output] = dense.reshaped(dims);
  }

  void lower_layer(const Layer& layer, const std::optional<WinogradPlan>& plan) {
    switch (layer.kind) {
      case Kind::kConv: return lower_convolution(layer, plan);
      case Kind::kGemm:
      case Kind::kMatMul: return lower_matrix_product(layer);
      case Kind::kMaxPool: return lower_sliding(layer, Reduction::kMax);
      case Kind::kAveragePool: return lower_sliding(layer, Reduction::kMean);
      case Kind::kLrn: return lower_along_axis(layer, 1);
      case Kind::kSoftmax: return lower_along_axis(layer, layer.axis);
      case Kind::kBatchNorm:
      case Kind::kActivation:
      case Kind::kArithmetic: return lower_elementwise(layer);
      case Kind::kConcat: return lower_concat(layer);
      case Kind::kReshape: return lower_reshape(layer);
      case Kind::kTranspose:
        views_[layer.output] = views_[layer.inputs[0]]->permuted(layer.permutation);
        return;
    }
  }

  Schedule& schedule_;
  bool allow_winograd_;
  Network network_;
  std::vector<std::optional<WinogradPlan>> plans_;
  std::vector<std::optional<View>> views_;  ///< Where each tensor is, once it exists.
  std::vector<std::optional<View>> homes_;  ///< Where it would need no copy: an output, a slice.
  std::vector<bool> lowered_;
};

}  // namespace

void lower(const sdk::Graph& graph, bool allow_winograd, Schedule& schedule) {
  Lowering(graph, allow_winograd, schedule).run();
}

}  // namespace tandem::simd
