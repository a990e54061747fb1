// What a plugin says of itself, and what it does with things that it cannot know.
#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "check_plugin/checks.hpp"
#include "check_plugin/execution.hpp"
#include "check_plugin/session.hpp"

namespace tandem::check {
namespace {

/// For what no valid graph holds. The structs are the AbiGraph's own, and not really constant.
template <class T>
T& tampered(const T* field) {
  return *const_cast<T*>(field);
}

void check_description(Session& session) {
  const TandemDeviceInfo& info = session.device().info();
  if (info.description.text[0] == '\0') fail("the device has no description");
  if (info.hardware.text[0] == '\0') fail("the device does not name its hardware");
}

void check_unknown_option(Session& session) {
  auto options = session.settings().options;
  options.emplace("no_such_option", "1");
  session.step("creating the plugin with an unknown option");
  try {
    session.start_device(options);
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("no_such_option") != std::string_view::npos) return;
    fail("the message about an unknown option does not name it: {}", error.what());
  }
  fail("an unknown option is accepted");
}

void check_unknown_extension(Session& session) {
  const auto get_extension = session.api().get_extension;
  skip_unless(get_extension != nullptr, "the plugin has no extensions");
  session.step("getting an unknown extension");
  if (get_extension("example.no_such_extension") != nullptr) {
    fail("an unknown extension has a table");
  }
}

/// Fails if the plugin still claims one of its operators after `change`.
void require_declined(Session& session, const char* what, void (*change)(const TandemGraph&)) {
  std::set<std::string> tried;
  std::vector<std::string> accepted;
  session.step(fmt::format("querying a node with {}", what));
  for (const Case& source : edge_cases()) {
    if (source.group.ends_with(kGraphs) || tried.contains(source.group)) continue;
    const backends::AbiGraph lent(source.graph);
    if (!session.device().query(lent)[0].supported) continue;
    tried.insert(source.group);
    change(lent.abi());
    if (session.device().query(lent)[0].supported) accepted.push_back(source.group);
  }
  skip_unless(!tried.empty(), "the plugin claims no single core operator");
  if (!accepted.empty()) fail("claimed with {}: {}", what, join(accepted));
}

void add_attribute(const TandemGraph& graph) {
  static constexpr std::int64_t kValue = 1;
  static constexpr TandemAttribute kAttribute{sizeof(TandemAttribute), TANDEM_ATTRIBUTE_INT,
                                              "with_a_later_meaning", &kValue, 1};
  static std::vector<const TandemAttribute*> attributes;
  TandemNode& node = tampered(graph.nodes[0]);
  attributes.assign(node.attributes, node.attributes + node.attribute_count);
  attributes.push_back(&kAttribute);
  node.attributes = attributes.data();
  ++node.attribute_count;
}

void rename_operator(const TandemGraph& graph) { tampered(graph.nodes[0]).op = "NoSuchOperator"; }

void rename_domain(const TandemGraph& graph) {
  tampered(graph.nodes[0]).domain = "example.no_such_domain";
}

void renumber_types(const TandemGraph& graph) {
  for (std::uint32_t i = 0; i < graph.value_count; ++i) tampered(graph.values[i]).type = 1000;
}

void check_longer_structs(Session& session) {
  const Trial trial = session.probe();
  const backends::AbiGraph lent(trial.graph);
  const TandemGraph& graph = lent.abi();
  constexpr std::uint32_t kGrowth = 8;
  tampered(&graph).size += kGrowth;
  for (std::uint32_t i = 0; i < graph.value_count; ++i) tampered(graph.values[i]).size += kGrowth;
  for (std::uint32_t i = 0; i < graph.node_count; ++i) tampered(graph.nodes[i]).size += kGrowth;
  session.step("reading the longer structs of a later host");
  if (!std::ranges::all_of(session.device().query(lent), &backends::Answer::supported)) {
    fail("a graph is declined because its structs have grown");
  }
  session.device().compile(lent);
}

void check_unknown_hints(Session& session) {
  Trial trial = session.probe();
  for (graph::Node& node : trial.graph.nodes) {
    node.hints = {{"method", "no_such_method"}, {"no_such_hint", "1"}, {"precision", "f1"}};
  }
  for (const backends::Answer& answer : query(session.device(), trial)) {
    if (!answer.supported) fail("a node is declined for its hints: {}", answer.reason);
    if (answer.followed_hints != 0) fail("an unknown hint is said to be followed");
  }
  const Sample sample = session.sample(trial, 0);
  session.step("running with unknown hints");
  Execution(session.device(), compile(session.device(), trial).get(), trial).check(sample);
}

void check_profile(Session& session) {
  const Trial trial = session.probe();
  const Sample sample = session.sample(trial, 0);
  session.step("profiling");
  const auto program = compile(session.device(), trial);
  Execution execution(session.device(), program.get(), trial);
  execution.load(sample);
  const auto steps = session.device().profile(execution.instance(), execution.queue(),
                                              execution.inputs(), execution.outputs());
  skip_unless(steps.has_value(), "the plugin does not time its steps");
  execution.verify();
  if (steps->empty()) fail("the profile has no steps");
  for (const backends::StepTime& step : *steps) {
    if (!(step.nanoseconds >= 0)) fail("step '{}' took {} ns", step.method, step.nanoseconds);
    for (const std::uint32_t node : step.nodes) {
      if (node >= trial.graph.nodes.size()) fail("the profile names a node {}", node);
    }
  }
}

void check_unreadable_constant(Session& session) {
  const auto is_constant = [](const graph::Value& value) { return value.constant.has_value(); };
  const std::optional<Trial> trial = session.find_claimed(
      [&](const Case& source) { return std::ranges::any_of(source.graph.values, is_constant); });
  skip_unless(trial.has_value(), "the plugin claims no case with a constant");

  Trial broken = *trial;
  graph::Value& value = *std::ranges::find_if(broken.graph.values, is_constant);
  value.constant.emplace(value.type, value.shape, [](auto) { fail("the weights are gone"); });
  session.step("compiling with a constant that cannot be read");
  // Twice, as the failed constant must not be remembered as packed.
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      compile(session.device(), broken);
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("weights are gone") != std::string_view::npos)
        continue;
      fail("the host's reason for an unreadable constant is lost: {}", error.what());
    }
    fail("compile succeeds although a constant could not be read");
  }
  const Sample sample = session.sample(*trial, 0);
  session.step("running after a failed compile");
  Execution(session.device(), compile(session.device(), *trial).get(), *trial).check(sample);
}

}  // namespace

void add_abi_checks(Checks& checks) {
  const auto declines = [&](const char* name, const char* what, auto change) {
    checks.push_back(
        contract("abi", name, [=](Session& session) { require_declined(session, what, change); }));
  };
  checks.push_back(contract("abi", "description", check_description));
  checks.push_back(contract("abi", "unknown-option", check_unknown_option));
  checks.push_back(contract("abi", "unknown-extension", check_unknown_extension));
  declines("unknown-attribute", "an unknown attribute", add_attribute);
  declines("unknown-operator", "an unknown operator", rename_operator);
  declines("unknown-domain", "an unknown domain", rename_domain);
  declines("unknown-type", "an unknown element type", renumber_types);
  checks.push_back(contract("abi", "unknown-hints", check_unknown_hints));
  checks.push_back(contract("abi", "longer-structs", check_longer_structs));
  checks.push_back(contract("abi", "profile", check_profile));
  checks.push_back(contract("failures", "unreadable-constant", check_unreadable_constant));
}

}  // namespace tandem::check
