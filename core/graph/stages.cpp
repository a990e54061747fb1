#include "graph/stages.hpp"

#include <algorithm>

#include "base/cancellation.hpp"
#include "base/elements.hpp"
#include "base/fail.hpp"
#include "graph/generated.hpp"

namespace tandem::graph {
namespace {

bool is_short_list(const Shape& shape) { return element_count(shape) <= kMostListedElements; }

/// Sizes are usually well above 1, and factors near it.
void make_up_content(Sketch& sketch) {
  Tensor numbers(DataType::kInt64, sketch.sample);
  std::ranges::fill(numbers.values<std::int64_t>(),
                    is_float(sketch.type) || sketch.type == DataType::kBool ? 1 : 64);
  sketch.content = numbers.converted(sketch.type);
  sketch.open_elements.assign(element_count(sketch.sample), true);
}

Sketch sketch_of_output(const Value& value, DataType type) {
  Sketch sketch{type, value.shape, value.shape};
  for (std::size_t axis = 0; axis < value.open_dims.size(); ++axis)
    if (!value.open_dims[axis].is_fixed()) sketch.shape[axis] = kOpen;
  if (const std::optional<Dims> elements = elements_of(value)) {
    sketch.content = (value.constant ? *value.constant
                                     : generate_sample(value.type, value.shape, *value.generator))
                         .converted(type)
                         .read();
    for (const Dim& element : *elements) sketch.open_elements.push_back(!element.is_fixed());
  }
  return sketch;
}

template <class BuildOpen>
Graph build_sketched(const Procedure& procedure, const Stage& stage,
                     const std::vector<Sketch>& inputs, const BuildOpen& build_open) {
  Source source{.decides_a_shape = stage.decides_a_shape};
  std::vector<GivenInput> sample;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    source.inputs.push_back({procedure.names[stage.reads[i]], inputs[i].type, inputs[i].shape});
    GivenInput& given = sample.emplace_back(GivenInput{inputs[i].sample});
    if (!stage.decides_a_shape[i]) continue;
    given.value = inputs[i].content;
    given.open_elements = inputs[i].open_elements;
  }
  source.build = [&](const auto& given) { return stage.build(source.inputs, given); };
  return build_open(source, std::move(sample));
}

[[noreturn]] void reject_stages(const Procedure& procedure) {
  std::string cause = "a size";
  for (auto stage = procedure.stages.rbegin(); stage != procedure.stages.rend(); ++stage) {
    if (!stage->build) cause = title_of(stage->host);
    for (std::size_t i = 0; i < stage->decides_a_shape.size(); ++i)
      if (stage->decides_a_shape[i])
        cause = fmt::format("the size in '{}'", procedure.names[stage->reads[i]]);
  }
  fail(
      "this needs the model as one graph, but it runs in stages, since {} depends on data; "
      "`outputs` can cut it before that",
      cause);
}

/// Follows the sketches through a procedure's stages.
class Sketcher {
 public:
  Sketcher(const Procedure& procedure, const KeepGraph& keep)
      : procedure_(procedure), keep_(keep), slots_(procedure.names.size()) {}

  std::vector<Sketch> run(std::vector<Sketch>& inputs) {
    write(procedure_.inputs, inputs);
    for (const auto& [slot, content] : procedure_.constants) slots_[slot] = sketch_of(content);
    for (const Stage& stage : procedure_.stages) {
      throw_if_cancelled();
      try {
        write(stage.writes, stage.build ? through_graph(stage) : through_host(stage));
      } catch (const Cancelled&) {
        throw;
      } catch (const Error& error) {
        const auto is_made_up = [&](Slot slot) {
          return slot != kNoSlot && slots_[slot].is_open();
        };
        if (std::ranges::none_of(stage.reads, is_made_up) &&
            std::ranges::none_of(stage.captures, is_made_up))
          throw;
        throw SampleRefused(error.what());
      }
    }
    inputs = read(procedure_.inputs);
    return read(procedure_.outputs);
  }

 private:
  std::vector<Sketch> read(const std::vector<Slot>& slots) const {
    std::vector<Sketch> sketches;
    sketches.reserve(slots.size());
    for (const Slot slot : slots) sketches.push_back(slot == kNoSlot ? Sketch() : slots_[slot]);
    return sketches;
  }

  void write(const std::vector<Slot>& slots, const std::vector<Sketch>& sketches) {
    if (sketches.size() < slots.size())
      fail("{} tensor(s) are needed, but {} are given", slots.size(), sketches.size());
    for (std::size_t i = 0; i < slots.size(); ++i)
      if (slots[i] != kNoSlot) slots_[slots[i]] = sketches[i];
  }

  std::vector<Sketch> through_graph(const Stage& stage) {
    for (std::size_t i = 0; i < stage.reads.size(); ++i) {
      Sketch& input = slots_[stage.reads[i]];
      if (!stage.decides_a_shape[i] || (input.content && input.content->shape() == input.sample))
        continue;
      if (!is_short_list(input.sample))
        throw SampleRefused(fmt::format("'{}' decides a shape", procedure_.names[stage.reads[i]]));
      make_up_content(input);
    }
    Graph graph = build_sketched(procedure_, stage, read(stage.reads), build_open_from);
    for (std::size_t i = 0; i < stage.reads.size(); ++i) {
      const Symbols::Input& taken = graph.symbols->inputs()[i];
      slots_[stage.reads[i]].sample = taken.dims.sample();
      if (taken.value) slots_[stage.reads[i]].content = taken.value;
    }
    std::vector<Sketch> outputs;
    outputs.reserve(graph.outputs.size());
    for (const Port& port : graph.outputs)
      outputs.push_back(sketch_of_output(graph.values[port.value], port.type));
    if (keep_) keep_(stage, read(stage.reads), std::move(graph));
    return outputs;
  }

  std::vector<Sketch> through_host(const Stage& stage) const {
    const auto sketch_body = [&](std::size_t body, std::vector<Sketch> inputs) {
      std::ranges::move(read(stage.captures), std::back_inserter(inputs));
      return sketch_procedure(stage.host.bodies.at(body), inputs, keep_);
    };
    return in_context(title_of(stage.host),
                      [&] { return stage.host.sketch(read(stage.reads), sketch_body); });
  }

  const Procedure& procedure_;
  const KeepGraph& keep_;
  std::vector<Sketch> slots_;
};

}  // namespace

bool Sketch::is_open() const {
  return std::ranges::count(shape, kOpen) != 0 || std::ranges::count(open_elements, true) != 0;
}

Sketch sketch_of(const Tensor& constant) {
  Sketch sketch{constant.type(), constant.shape(), constant.shape()};
  if (!is_short_list(constant.shape())) return sketch;
  sketch.content = constant.converted(constant.type());
  sketch.open_elements.resize(element_count(constant.shape()));
  return sketch;
}

Sketch either(Sketch first, const Sketch& second) {
  const bool have_one_rank = first.shape.size() == second.shape.size();
  for (std::size_t axis = 0; axis < first.shape.size(); ++axis)
    if (!have_one_rank || first.shape[axis] != second.shape[axis]) first.shape[axis] = kOpen;
  if (!first.content) return first;
  const bool are_alike =
      second.content && first.type == second.type && first.sample == second.sample;
  const std::size_t size = element_size(first.type);
  for (std::size_t i = 0; i < first.open_elements.size(); ++i) {
    if (!are_alike || second.open_elements[i] ||
        !std::ranges::equal(first.content->bytes().subspan(i * size, size),
                            second.content->bytes().subspan(i * size, size)))
      first.open_elements[i] = true;
  }
  return first;
}

Graph build_for_run(const Procedure& procedure, const Stage& stage, std::span<const Tensor> inputs,
                    std::vector<Sketch>& expected) {
  std::vector<Sketch> sketches;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Sketch anything{.shape = Shape(inputs[i].shape().size(), kOpen)};
    Sketch& sketch = sketches.emplace_back(
        either(sketch_of(inputs[i]), expected.empty() ? anything : expected[i]));
    if (!stage.decides_a_shape[i] || sketch.content) continue;
    sketch.content = inputs[i].converted(sketch.type);
    sketch.open_elements.resize(element_count(sketch.sample));
  }
  Graph graph = build_sketched(procedure, stage, sketches, build_open);
  expected = std::move(sketches);
  return graph;
}

std::vector<Sketch> sketch_inputs(const Source& source) {
  std::vector<GivenInput> sample;
  sample.reserve(source.inputs.size());
  for (const TensorInfo& input : source.inputs) sample.push_back({input.shape});
  make_up_sizes(source, sample);
  std::vector<Sketch> sketches;
  sketches.reserve(sample.size());
  for (const TensorInfo& input : source.inputs)
    sketches.push_back({input.type, input.shape, sample[sketches.size()].shape});
  return sketches;
}

std::vector<Sketch> sketch_procedure(const Procedure& procedure, std::vector<Sketch>& inputs,
                                     const KeepGraph& keep) {
  return Sketcher(procedure, keep).run(inputs);
}

void set_stages(Source& source, Procedure procedure) {
  source.stages = std::make_shared<const Procedure>(std::move(procedure));
  source.build = [stages = source.stages](const auto&) -> Graph { reject_stages(*stages); };
}

std::string title_of(const HostLayer& layer) {
  return fmt::format("layer '{}' ({})", layer.name, layer.op);
}

const Tensor& tensor_in(const Datum& datum, std::string_view role) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return *tensor;
  fail("'{}' must be a tensor, but is {}", role,
       std::holds_alternative<Sequence>(datum) ? "a sequence" : "missing");
}

}  // namespace tandem::graph
