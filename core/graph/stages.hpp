// A model that is cut into stages, where a size or a branch depends on data. A stage is a graph, or
// one layer that the host runs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/source.hpp"

namespace tandem::graph {

using Sequence = std::vector<Tensor>;
/// What passes between stages: nothing for an input that is left out. Copies share their elements,
/// so a stage never writes into what it reads.
using Datum = std::variant<std::monostate, Tensor, Sequence>;

/// What loading expects of a datum. Graphs are compiled for it, and a run that brings anything else
/// gets a variant, so a wrong sketch costs time but never changes a result.
struct Sketch {
  DataType type = DataType::kFloat32;
  Shape shape;   ///< With kOpen where runs differ. Of a sequence, that of its tensors.
  Shape sample;  ///< A typical shape.
  /// Of a short list, where that is known: typical elements, and those of them that runs differ in.
  std::optional<Tensor> content;
  std::vector<bool> open_elements;

  bool is_open() const;
};

Sketch sketch_of(const Tensor& constant);
/// Open wherever the two differ, with the sample of the first.
Sketch either(Sketch first, const Sketch& second);

/// These take a body's number and its own inputs, without those that it captures.
using SketchBody = std::function<std::vector<Sketch>(std::size_t, std::vector<Sketch>)>;
using RunBody = std::function<std::vector<Datum>(std::size_t, std::vector<Datum>)>;

/// Its functions get one item for each input, and give one for each output. The caller puts the
/// layer's name on their errors.
struct HostLayer {
  std::string name;
  std::string op;
  std::vector<Procedure> bodies;
  /// A body is compiled for the inputs that it was sketched with last, or else in its first run.
  std::function<std::vector<Sketch>(std::vector<Sketch>, const SketchBody&)> sketch;
  /// Safe from several threads. Long work calls throw_if_cancelled, as each run of a body does.
  std::function<std::vector<Datum>(std::vector<Datum>, const RunBody&)> run;
};

/// A datum's place in a run of its procedure.
using Slot = std::size_t;
/// An input or output of a host layer that is left out.
constexpr Slot kNoSlot = SIZE_MAX;

struct Stage {
  /// Gets the names and types of the inputs, and then what Source::build gets.
  using Build =
      std::function<Graph(const std::vector<TensorInfo>&, const std::vector<GivenInput>&)>;

  std::vector<Slot> reads;
  std::vector<Slot> writes;
  Build build;                        ///< Empty for a host layer.
  std::vector<bool> decides_a_shape;  ///< For each input of the graph.
  HostLayer host;
  std::vector<Slot> captures;  ///< Each body takes them all, after its own inputs.
};

/// Builds a graph of a source that has offered layers, keeping those that a plugin takes.
using Offer = std::function<Graph(const Source&, const std::vector<GivenInput>&)>;

/// A model, or the body of a layer such as a loop. Its stages run in their order.
struct Procedure {
  std::vector<std::string> names;  ///< One for each slot.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<std::pair<Slot, Tensor>> constants;  ///< That are read outside the graphs.
  std::vector<Stage> stages;
  /// Set for a model whose graphs have offered layers. It gives the same stages with that builder.
  std::function<Procedure(const Offer&)> offering;
};

/// A stage rejects the sizes that were made up for it, which a run's own sizes may yet suit.
class SampleRefused : public Error {
 public:
  using Error::Error;
};

/// The graph of a stage for a run's inputs. What they share with `expected` stays fixed, and the
/// rest is opened there too. With nothing expected, all is open.
Graph build_for_run(const Procedure& procedure, const Stage& stage, std::span<const Tensor> inputs,
                    std::vector<Sketch>& expected);

/// The source's inputs, with made-up sizes where they are open.
std::vector<Sketch> sketch_inputs(const Source& source);
/// Builds each graph at typical sizes, hands it to `keep` with the sketches of its inputs, and
/// gives those of the outputs. It moves the samples of `inputs` that a stage rejects.
using KeepGraph = std::function<void(const Stage&, std::vector<Sketch>, Graph)>;
std::vector<Sketch> sketch_procedure(const Procedure& procedure, std::vector<Sketch>& inputs,
                                     const KeepGraph& keep = {});

/// Sets the source's `stages`, and a `build` that says why the model is no single graph.
void set_stages(Source& source, Procedure procedure);
/// "layer 'NAME' (OP)"
std::string title_of(const HostLayer& layer);
/// Throws if the datum is anything else.
const Tensor& tensor_in(const Datum& datum, std::string_view role);

}  // namespace tandem::graph
