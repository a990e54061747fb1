#include "simd/graph/tensor_places.hpp"

#include <algorithm>

#include "simd/steps/elementwise.hpp"
#include "simd/steps/numbers.hpp"
#include "simd/steps/plain_loops.hpp"

namespace tandem::simd {
namespace {

Dims inverse(const Dims& order) {
  Dims result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = i;
  return result;
}

bool is_packed(const View& view, const Dims& order) {
  return view == View::packed(view.place, view.dims, order);
}

}  // namespace

TensorPlaces::TensorPlaces(const CpuGraph& graph, Tables& tables, Schedule& schedule)
    : graph_(graph), schedule_(schedule), views_(tables.views), homes_(tables.homes) {
  const sdk::Graph& source = graph.source;
  const auto edge = [&](Place place, const Value& tensor) {
    return View::packed(place, tensor.dims(),
                        tensor.channels_last() ? kChannelsLast : dense_order(tensor.rank()));
  };
  schedule.add_constants(source);
  // The constants keep their views from one shape to the next.
  for (std::uint32_t i = 0, buffer = 0; schedule.is_first_shape() && i < source.value_count();
       ++i) {
    const Value tensor = source.value(i);
    if (tensor.is_constant()) views_[tensor] = edge({buffer++}, tensor);
  }
  for (const Layer& layer : graph.layers) {
    views_[layer.output].reset();
    for (const Value& output : layer.further_outputs) views_[output].reset();
    if (layer.op != Op::kConcat && layer.op != Op::kTranspose) continue;
    homes_[layer.output].reset();
    for (const Value& input : layer.inputs) homes_[input].reset();
  }
  for (size_t i = 0; i < source.inputs().size(); ++i) {
    const Value tensor = source.value(source.inputs()[i]);
    views_[tensor] = edge(schedule.add_argument(Buffer::Kind::kInput, i), tensor);
  }
  for (size_t i = 0; i < source.outputs().size(); ++i) {
    const Value tensor = source.value(source.outputs()[i]);
    homes_[tensor] = edge(schedule.add_argument(Buffer::Kind::kOutput, i), tensor);
  }

  // What is transposed into an output is written there at once, if that keeps its channels last.
  for (const Layer& layer : graph.layers) {
    if (layer.op != Op::kTranspose || !homes_[layer.output] || homes_[layer.inputs[0]]) continue;
    const Dims order(layer.permutation.begin(), layer.permutation.end());
    const View home = homes_[layer.output]->permuted(inverse(order));
    if (home.dims.size() == kChannelsLast.size() && is_packed(home, kChannelsLast))
      homes_[layer.inputs[0]] = home;
  }

  // Backwards, so that a concatenation that feeds another already has its home.
  for (auto layer = graph.layers.rbegin(); layer != graph.layers.rend(); ++layer) {
    if (layer->op != Op::kConcat) continue;
    if (!homes_[layer->output]) {
      const size_t rank = graph.dims[layer->output].size();
      const bool images = rank == 4 && layer->axis == 1;
      homes_[layer->output] = temporary(layer->output, images ? kChannelsLast : dense_order(rank));
    }
    const std::vector<View> slices = slices_of(*layer);
    for (size_t i = 0; i < slices.size(); ++i) {
      if (!homes_[layer->inputs[i]]) homes_[layer->inputs[i]] = slices[i];
    }
  }
}

View TensorPlaces::temporary(const Value& tensor, const Dims& order) {
  const Dims& dims = graph_.dims[tensor];
  const size_t bytes = product_of(dims) * sdk::element_size(tensor.type());
  return View::packed(schedule_.add_temporary(divide_up(bytes, sizeof(float))), dims, order);
}

void TensorPlaces::copy(const TypedView& from, const View& to) {
  if (from.type == TANDEM_FLOAT32) return add_copy(schedule_, from.view, to);
  if (sdk::element_size(from.type) == 1) return add_byte_copy(schedule_, from.view, to);
  add_number_loops(schedule_, "copy", copy_loops(from.type), {&from, 1}, {to, from.type});
}

std::vector<View> TensorPlaces::slices_of(const Layer& concat) const {
  std::vector<View> slices;
  size_t begin = 0;
  for (const Value& input : concat.inputs) {
    const size_t extent = graph_.dims[input][concat.axis];
    slices.push_back(homes_[concat.output]->sliced(concat.axis, begin, extent));
    begin += extent;
  }
  return slices;
}

View TensorPlaces::read_rows(const Value& tensor, const Dims& order) {
  View rows = views_[tensor]->permuted(order);
  if (!rows.matrix()) rows = read_dense(tensor, order).view;
  if (!schedule_.is_constant(views_[tensor]->place) && !homes_[tensor]) {
    views_[tensor] = rows.permuted(inverse(order));
  }
  return rows;
}

TypedView TensorPlaces::read_dense(const Value& tensor, const Dims& order) {
  View view = *views_[tensor];
  if (!is_packed(view, order)) {
    view = temporary(tensor, order);
    copy(tensor, view);
  }
  return {view.permuted(order), tensor.type()};
}

View TensorPlaces::write_rows(const Value& tensor, const Dims& order) {
  const std::optional<View>& home = homes_[tensor];
  views_[tensor] = home && home->permuted(order).matrix() ? *home : temporary(tensor, order);
  return views_[tensor]->permuted(order);
}

View TensorPlaces::write_dense(const Value& tensor, const Dims& order) {
  const std::optional<View>& home = homes_[tensor];
  views_[tensor] = home && is_packed(*home, order) ? *home : temporary(tensor, order);
  return views_[tensor]->permuted(order);
}

View TensorPlaces::write_elements(const Value& tensor, const Dims& order) {
  const std::optional<View>& home = homes_[tensor];
  const bool fits = home && (order.empty() || home->order().back() == order.back());
  views_[tensor] = fits ? *home : temporary(tensor, order);
  return *views_[tensor];
}

View TensorPlaces::write_like_inputs(const Layer& layer) {
  const Dims& dims = graph_.dims[layer.output];
  const auto model = std::ranges::find_if(layer.inputs, [&](const Value& input) {
    return graph_.dims[input] == dims && !schedule_.is_constant(views_[input]->place);
  });
  return write_elements(layer.output, model != layer.inputs.end() ? views_[*model]->order()
                                                                  : dense_order(dims.size()));
}

void TensorPlaces::concatenate(const Layer& concat) {
  const std::vector<View> slices = slices_of(concat);
  for (size_t i = 0; i < slices.size(); ++i) {
    if (views_[concat.inputs[i]] != slices[i]) copy(concat.inputs[i], slices[i]);
  }
  views_[concat.output] = homes_[concat.output];
}

void TensorPlaces::deliver(const Value& output) {
  if (views_[output] != homes_[output]) copy(output, *homes_[output]);
  views_[output] = homes_[output];
}

void TensorPlaces::deliver_outputs() {
  for (const std::uint32_t output : graph_.source.outputs()) {
    const Value tensor = graph_.source.value(output);
    if (views_[tensor] == homes_[tensor]) continue;
    schedule_.begin_step();
    deliver(tensor);
  }
}

}  // namespace tandem::simd
