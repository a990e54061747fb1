// The shapes extension: the edge cases, compiled once with all their inputs' axes open and then run
// at other sizes.
#include <algorithm>
#include <deque>
#include <set>

#include "backends/abi_open_shapes.hpp"
#include "base/fail.hpp"
#include "check_plugin/checks.hpp"
#include "check_plugin/execution.hpp"
#include "check_plugin/session.hpp"
#include "graph/replay.hpp"
#include "graph/sizes.hpp"

namespace tandem::check {
namespace {

using Inputs = std::vector<graph::GivenInput>;

/// A case at one set of sizes.
struct Shaped {
  Trial trial;
  Sample sample;

  std::string title() const {
    std::vector<std::string> shapes;
    shapes.reserve(sample.inputs.size());
    for (const Tensor& input : sample.inputs) shapes.push_back(to_string(input.shape()));
    return "at " + join(shapes);
  }
};

/// Changes each open dimension in turn, where the guards allow that.
Inputs with_sizes(const graph::Graph& graph, const graph::SizeProgram& program, Inputs inputs,
                  std::int64_t (*change)(std::int64_t)) {
  for (const graph::Dim& symbol : graph.symbols->symbols()) {
    Inputs changed = inputs;
    for (std::size_t i = 0; i < changed.size(); ++i) {
      const graph::Dims dims = graph.values[graph.inputs[i].value].dims();
      for (std::size_t axis = 0; axis < dims.size(); ++axis) {
        if (surely_equal(dims[axis], symbol)) changed[i].shape[axis] = change(symbol.sample());
      }
    }
    if (program.evaluate(changed)) inputs = std::move(changed);
  }
  return inputs;
}

/// An edge case with one program for all shapes, and the reference's results for a few of them.
class OpenCase {
 public:
  /// `shapes` stays empty, and `refusal` may say why, if there is nothing to try.
  OpenCase(Session& session, const Case& source) : session_(session) {
    const Trial fixed = session.make_trial(source, {"", Layout::kLastIfOffered});
    session.step("querying");
    if (!std::ranges::all_of(query(session.device(), fixed), &backends::Answer::supported)) return;
    Inputs first;
    std::vector<Shape> declared;
    for (const graph::Port& port : fixed.graph.inputs) {
      first.push_back({fixed.graph.values[port.value].shape});
      declared.emplace_back(first.back().shape.size(), graph::kOpen);
    }
    const graph::Graph open = graph::build_open(graph::replayed(fixed.graph, declared), first);
    const backends::AbiOpenShapes open_shapes(open);
    if (open_shapes.variables().empty()) return;

    session.step(fmt::format("compiling {} for all shapes", source.name));
    program = session.device().compile_open(backends::AbiGraph(open, fixed.channels_last),
                                            open_shapes.abi(), refusal);
    if (!program) return;
    const graph::SizeProgram sizes(open);
    std::set<graph::Ints> seen;
    // Larger, smallest, past the next vector's width, and a little smaller.
    using Change = std::int64_t (*)(std::int64_t);
    for (const Change change : std::initializer_list<Change>{
             [](std::int64_t size) { return size; }, [](std::int64_t size) { return size + 1; },
             [](std::int64_t) { return std::int64_t{1}; },
             [](std::int64_t size) { return size < 4 ? size + 2 : size + 17; },
             [](std::int64_t size) { return size - size / 3; }}) {
      const graph::Sizes there = sizes.evaluate(with_sizes(open, sizes, first, change)).value();
      if (!seen.emplace(there.symbols().begin(), there.symbols().end()).second) continue;
      Trial trial = fixed;
      trial.graph = graph::fixed_at(open, there);
      add_shape(std::move(trial));
    }
  }

  /// False if the plugin declines the shape.
  bool reshape(Execution& execution, const Shaped& shaped) {
    session_.step(fmt::format("reshaping {} {}", shaped.trial.source->name, shaped.title()));
    return in_context(shaped.title(), [&] { return execution.reshape(shaped.trial, refusal); });
  }

  void check(Execution& execution, const Shaped& shaped) const {
    session_.step(fmt::format("running {} {}", shaped.trial.source->name, shaped.title()));
    in_context(shaped.title(), [&] { execution.check(shaped.sample, Route::kFenced); });
  }

  std::string refusal;
  std::deque<Shaped> shapes;  ///< The compiled one first.
  backends::Owned<TandemProgram> program;

 private:
  void add_shape(Trial trial) {
    try {
      Sample sample = session_.sample(trial, static_cast<std::uint32_t>(shapes.size()));
      shapes.push_back({std::move(trial), std::move(sample)});
    } catch (const Error&) {
      // The case's indices need not fit a smaller table.
      if (shapes.empty()) throw;
    }
  }

  Session& session_;
};

void skip_without_extension(const Session& session) {
  const auto get_extension = session.api().get_extension;
  skip_unless(get_extension != nullptr && get_extension(TANDEM_EXTENSION_SHAPES) != nullptr,
              "the plugin lacks the extension " TANDEM_EXTENSION_SHAPES);
}

/// Gives how many shapes it took. The first runs without a reshape, and again at the end.
int run_each_shape(Session& session, OpenCase& open) {
  Execution execution(session.device(), open.program.get(), open.shapes[0].trial);
  open.check(execution, open.shapes[0]);
  int taken = 0;
  for (std::size_t i = 1; i <= open.shapes.size(); ++i) {
    const Shaped& shaped = open.shapes[i % open.shapes.size()];
    if (!open.reshape(execution, shaped)) continue;
    open.check(execution, shaped);
    taken += i < open.shapes.size() ? 1 : 0;
  }
  return taken;
}

Timing check_group_at_other_sizes(Session& session, const std::string& group) {
  skip_without_extension(session);
  int taken = 0;
  std::string refusal;
  for (const Case& source : edge_cases()) {
    if (source.group != group) continue;
    in_context(source.name, [&] {
      OpenCase open(session, source);
      if (open.shapes.size() > 1) taken += run_each_shape(session, open);
      if (refusal.empty()) refusal = open.refusal;
    });
  }
  skip_unless(taken != 0, refusal.empty() ? "no case that it claims has other sizes" : refusal);
  return {};
}

void check_shapes_of_instances(Session& session) {
  skip_without_extension(session);
  std::optional<OpenCase> open;
  session.find_claimed([&](const Case& source) {
    // A plugin that declines one program for all shapes seldom takes another.
    if (open && (open->shapes.size() > 2 || !open->refusal.empty())) return true;
    open.emplace(session, source);
    return false;
  });
  skip_unless(open && open->shapes.size() > 2,
              open && !open->refusal.empty() ? open->refusal : "no case has other sizes");

  const std::deque<Shaped>& shapes = open->shapes;
  Execution one(session.device(), open->program.get(), shapes[0].trial);
  Execution other(session.device(), open->program.get(), shapes[0].trial);
  const bool has_taken = open->reshape(one, shapes[1]) && open->reshape(other, shapes[2]);
  skip_unless(has_taken, open->refusal);
  in_context("after another instance took another shape", [&] { open->check(one, shapes[1]); });
  open->check(other, shapes[2]);
  Execution late(session.device(), open->program.get(), shapes[0].trial);
  in_context("an instance made after others took other shapes",
             [&] { open->check(late, shapes[0]); });
  in_context("after a shape that never ran", [&] {
    open->reshape(late, shapes[1]);
    if (open->reshape(late, shapes[2])) open->check(late, shapes[2]);
  });
}

}  // namespace

void add_shape_checks(Checks& checks) {
  checks.push_back(contract("shapes", "instances", check_shapes_of_instances));
  std::set<std::string> groups;
  for (const Case& source : edge_cases()) {
    if (!groups.insert(source.group).second) continue;
    checks.push_back(
        {"shapes/" + source.group, source.group, "", [&group = source.group](Session& session) {
           return check_group_at_other_sizes(session, group);
         }});
  }
}

}  // namespace tandem::check
