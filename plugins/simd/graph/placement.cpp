#include "simd/graph/placement.hpp"

#include <algorithm>

#include "simd/steps/elementwise.hpp"

namespace tandem::simd {
namespace {

Dims inverse(const Dims& order) {
  Dims result(order.size());
  for (size_t i = 0; i < order.size(); ++i) result[order[i]] = i;
  return result;
}

bool is_packed(const View& view, const Dims& order) {
  return view.same_elements(View::packed(view.place, view.dims, order));
}

}  // namespace

Placement::Placement(const sdk::Graph& graph, const Network& network, Schedule& schedule)
    : network_(network),
      schedule_(schedule),
      views_(network.dims.size()),
      homes_(network.dims.size()) {
  const auto edge = [&](Place place, std::uint32_t tensor) {
    const Dims& dims = network.dims[tensor];
    return View::packed(
        place, dims,
        graph.value(tensor).channels_last() ? kChannelsLast : dense_order(dims.size()));
  };
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const std::uint32_t tensor = graph.inputs()[i];
    views_[tensor] = edge(schedule.add_argument(Buffer::Kind::kInput, i), tensor);
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const std::uint32_t tensor = graph.outputs()[i];
    homes_[tensor] = edge(schedule.add_argument(Buffer::Kind::kOutput, i), tensor);
  }
  for (std::uint32_t i = 0; i < graph.value_count(); ++i) {
    types_.push_back(graph.value(i).type());
    if (graph.value(i).is_constant()) views_[i] = edge(schedule.add_constant(graph.value(i)), i);
  }

  // Backwards, so that a concatenation that feeds another already has its home.
  for (auto layer = network.layers.rbegin(); layer != network.layers.rend(); ++layer) {
    if (layer->kind != Kind::kConcat) continue;
    if (!homes_[layer->output]) {
      const size_t rank = network.dims[layer->output].size();
      const bool images = rank == 4 && layer->axis == 1;
      homes_[layer->output] = temporary(layer->output, images ? kChannelsLast : dense_order(rank));
    }
    const std::vector<View> slices = slices_of(*layer);
    for (size_t i = 0; i < slices.size(); ++i) {
      if (!homes_[layer->inputs[i]]) homes_[layer->inputs[i]] = slices[i];
    }
  }
}

View Placement::temporary(size_t tensor, const Dims& order) {
  const Dims& dims = network_.dims[tensor];
  const size_t bytes = product_of(dims) * sdk::element_size(types_[tensor]);
  return View::packed(schedule_.add_temporary(divide_up(bytes, sizeof(float))), dims, order);
}

void Placement::copy(const TypedView& from, const View& to) {
  if (from.type == TANDEM_FLOAT32) return add_copy(schedule_, from.view, to);
  if (sdk::element_size(from.type) == 1) return add_byte_copy(schedule_, from.view, to);
  add_scalar_copy(schedule_, from, to);
}

std::vector<View> Placement::slices_of(const Layer& concat) const {
  std::vector<View> slices;
  size_t begin = 0;
  for (const size_t input : concat.inputs) {
    const size_t extent = network_.dims[input][concat.axis];
    slices.push_back(homes_[concat.output]->slice(concat.axis, begin, extent));
    begin += extent;
  }
  return slices;
}

View Placement::read_rows(size_t tensor, const Dims& order) {
  View rows = views_[tensor]->permuted(order);
  if (!rows.matrix()) rows = read_dense(tensor, order).view;
  if (!schedule_.is_constant(views_[tensor]->place) && !homes_[tensor]) {
    views_[tensor] = rows.permuted(inverse(order));
  }
  return rows;
}

TypedView Placement::read_dense(size_t tensor, const Dims& order) {
  View view = *views_[tensor];
  if (!is_packed(view, order)) {
    view = temporary(tensor, order);
    copy(tensor, view);
  }
  return {view.permuted(order), types_[tensor]};
}

View Placement::write_rows(size_t tensor, const Dims& order) {
  const std::optional<View>& home = homes_[tensor];
  views_[tensor] = home && home->permuted(order).matrix() ? *home : temporary(tensor, order);
  return views_[tensor]->permuted(order);
}

View Placement::write_dense(size_t tensor, const Dims& order) {
  const std::optional<View>& home = homes_[tensor];
  views_[tensor] = home && is_packed(*home, order) ? *home : temporary(tensor, order);
  return views_[tensor]->permuted(order);
}

View Placement::write_elements(size_t tensor, const Dims& order) {
  const std::optional<View>& home = homes_[tensor];
  const bool fits = home && (order.empty() || home->order().back() == order.back());
  views_[tensor] = fits ? *home : temporary(tensor, order);
  return *views_[tensor];
}

View Placement::write_like_inputs(const Layer& layer) {
  const Dims& dims = network_.dims[layer.output];
  const auto model = std::ranges::find_if(layer.inputs, [&](size_t input) {
    return network_.dims[input] == dims && !schedule_.is_constant(views_[input]->place);
  });
  return write_elements(layer.output, model != layer.inputs.end() ? views_[*model]->order()
                                                                  : dense_order(dims.size()));
}

void Placement::concatenate(const Layer& concat) {
  const std::vector<View> slices = slices_of(concat);
  for (size_t i = 0; i < slices.size(); ++i) {
    if (!views_[concat.inputs[i]]->same_elements(slices[i])) copy(concat.inputs[i], slices[i]);
  }
  views_[concat.output] = homes_[concat.output];
}

void Placement::deliver_outputs() {
  for (size_t tensor = 0; tensor < homes_.size(); ++tensor) {
    if (!network_.is_output[tensor] || views_[tensor]->same_elements(*homes_[tensor])) continue;
    schedule_.begin_step({});
    copy(tensor, *homes_[tensor]);
  }
}

}  // namespace tandem::simd
