// Networks, runtimes, models and plans.
#include <tandem/model.hpp>
#include <tandem/network.hpp>
#include <tandem/npy.hpp>
#include <tandem/plan.hpp>
#include <tandem/runtime.hpp>

#include "checks.hpp"

namespace released {
namespace {

using namespace tandem;

bool classifies(const Model& model) {
  Floats expected = floats(load_npy("classifier_scores.npy"));
  expected.resize(6);
  return near(floats(model.run({load_npy("classifier_input.npy")}).at(0)), expected);
}

void check_networks() {
  const Network pair = Network::load("pair.onnx");
  CHECK(pair.inputs().size() == 2 && pair.inputs().at(1).name == "b");
  CHECK(pair.outputs().at(1).name == "difference" && pair.outputs().at(1).shape == Shape{1, 3});
  const InputShapes shapes{{"a", {4, 3}}, {"b", {4, 3}}};
  CHECK(Network::load("pair.onnx", shapes).outputs().at(0).shape == Shape{4, 3});
  CHECK(Network::load("open.onnx").inputs().at(0).shape == Shape{-1, -1});
  CHECK(throws([] { Network::load("absent.onnx"); }, "absent.onnx"));

  const Runtime runtime(on({"cpu", "reference"}));
  CHECK(runtime.load("pair.onnx", shapes).inputs().at(0).shape == Shape{4, 3});
  CHECK(floats(runtime.load("open.onnx").run({tensor_of({2, 1}, {1, -2})}).at(0)) == Floats{-1, 2});
  Network::load("classifier.onnx").save("saved.onnx");
  CHECK(classifies(runtime.load(std::filesystem::path("saved.onnx"))));

  const Model quantised = runtime.load("dequantise.tflite");
  const TensorInfo& bytes = quantised.inputs().at(0);
  CHECK(bytes.type == DataType::kUint8 && bytes.scale == 0.5F && bytes.zero_point == 3);
  CHECK(floats(quantised.run(quantised.create_inputs()).at(0)) == Floats(4, -1.5F));
}

void check_runs() {
  const Model model = Runtime(on({"cpu"})).load(Network::load("pair.onnx"));
  CHECK(model.inputs().at(0).name == "a" && model.outputs().at(0).name == "sum");
  const std::vector<Tensor> inputs{tensor_of({1, 3}, {1, 2, 3}), tensor_of({1, 3}, {4, 6, 8})};
  const Floats sum{5, 8, 11};
  const std::stop_source going;
  CHECK(floats(model.run(inputs).at(0)) == sum);
  CHECK(floats(model.run(inputs, going.get_token()).at(1)) == Floats{-3, -4, -5});
  std::future<std::vector<Tensor>> later = model.submit(inputs);
  CHECK(floats(model.submit(inputs, going.get_token()).get().at(0)) == sum);
  CHECK(floats(later.get().at(0)) == sum);

  std::vector<Tensor> outputs = model.create_outputs();
  CHECK(floats(outputs.at(1)) == Floats(3, 0));
  model.run(inputs, outputs);
  CHECK(floats(outputs.at(0)) == sum);
  const std::vector<Tensor> zeros = model.create_inputs();
  model.run(std::span<const Tensor>(zeros), std::span<Tensor>(outputs), going.get_token());
  CHECK(floats(outputs.at(0)) == Floats(3, 0));

  const Tensor taller = tensor_of({2, 3}, Floats(6, 1));
  CHECK(floats(model.run({taller, taller}).at(0)) == Floats(6, 2));
  CHECK(throws([&] { model.run({taller}); }));
  CHECK(model.bytes_copied() == 0 && model.fallbacks().empty());

  std::stop_source stopped;
  stopped.request_stop();
  CHECK(throws<Cancelled>([&] { model.run(inputs, stopped.get_token()); }));
  CHECK(throws<Cancelled>([&] { model.run(inputs, outputs, stopped.get_token()); }));
  CHECK(throws<Cancelled>([&] { model.submit(inputs, stopped.get_token()).get(); }));
}

void check_plugins(const std::string& cpu, unsigned core) {
  CHECK(Runtime().plan(Network::load("negate.onnx")).layers.size() == 1);

  Config config;
  config.plugin_folders = {"plugins"};
  config.plugins["released-c"].enabled = false;
  config.plugins["released-cpp"].options = {{"label", "mine"}};
  config.core_groups = {{"near", {core}}};
  std::map<std::string, PluginInfo> plugins;
  for (const PluginInfo& plugin : Runtime(config).plugins()) plugins[plugin.name] = plugin;
  const PluginInfo& own = plugins.at("released-cpp");
  CHECK(own.file.filename() == "released_cpp.so" && own.version == "4.5.6" && own.refusal.empty());
  CHECK(!plugins.at("released-c").refusal.empty() && own.devices.size() == 3);
  const DeviceInfo& device = own.devices.at(2);
  CHECK(device.name == "released-cpp:2" && device.description.starts_with("mine"));
  CHECK(device.kind == "gpu" && device.memory == "shared" && device.only_when_named);
  const std::vector<DeviceInfo>& processors = plugins.at(cpu.substr(0, cpu.find(':'))).devices;
  CHECK(std::ranges::count(processors, "near", &DeviceInfo::name) == 1);
}

void check_plans(const std::string& cpu) {
  Config config = on({"cpu", "released-c:1"});
  config.pins = {Pin{"relu1", "released-c:1"}};
  const Runtime runtime(config);
  const Network network = Network::load("classifier.onnx");
  const Model model = runtime.load(network);
  CHECK(classifies(model) && model.bytes_copied() >= 2048);
  CHECK(layer_named(runtime.plan(network), "relu1").device == "released-c:1");

  const Plan& plan = model.plan();
  const Plan::Layer relu = layer_named(plan, "relu1");
  const Plan::Layer conv = layer_named(plan, "norm1");
  CHECK(relu.op == "Relu" && !relu.reason.empty() && relu.warnings.empty() && conv.device == cpu);
  CHECK(conv.offers.size() == 2);
  for (const Plan::Offer& offer : conv.offers) {
    CHECK(offer.refusal.empty() == (offer.device == cpu));
    CHECK(offer.milliseconds >= 0 && !offer.is_measured);
  }
  const Plan::Partition& partition = plan.partitions.at(relu.partition);
  CHECK(partition.device == relu.device && plan.layers.at(partition.layers.at(0)).name == "relu1");
  CHECK(partition.after == std::vector<std::size_t>{conv.partition});
  CHECK(plan.transfers.size() == 2 && plan.replicas.empty());
  for (const Plan::Transfer& transfer : plan.transfers) {
    CHECK(!transfer.value.empty() && transfer.bytes == 1024 && transfer.method == "copy");
    CHECK((transfer.from == "host" ? transfer.to : transfer.from) == relu.device);
  }

  plan.save("saved.toml");
  Config following = on({"cpu", "released-c:1", "released-cpp:1", "released-cpp:2", "reference"});
  following.plan_file = "saved.toml";
  CHECK(layer_named(Runtime(following).plan(network), "relu1").device == "released-c:1");
  following.plan_file = "throughput.plan.toml";
  following.max_in_flight = 2;
  const Model replicated = Runtime(following).load(network);
  CHECK(replicated.plan().replicas.at(0).size() == replicated.plan().layers.size());
  CHECK(classifies(replicated));

  following.plan_file = "latency.plan.toml";
  const std::vector<Plan::Candidate> candidates = Runtime(following).plan(network).candidates;
  CHECK(candidates.size() == 2 && !candidates.at(0).description.empty());
  CHECK(candidates.at(0).predicted_ms == 8.1742 && candidates.at(0).measured_ms == 4.7457);
}

void check_records_by_position() {
  const Plan plan{
      {{"name", "op", "device", "reason", 1, {"merged"}, {"warning"}, {{"cpu", "no", 2, true}}}},
      {{"device", {3}, {4}}},
      {{"value", "from", "to", 5, "method"}},
      {{"replica"}},
      {{"description", 6, 7}}};
  const Plan::Layer& layer = plan.layers.at(0);
  CHECK(layer.name == "name" && layer.op == "op" && layer.device == "device" &&
        layer.reason == "reason");
  CHECK(layer.merged.at(0) == "merged" && layer.offers.at(0).refusal == "no");
  CHECK(plan.partitions.at(0).after.at(0) == 4 && plan.candidates.at(0).measured_ms == 7);
  CHECK(plan.transfers.at(0).from == "from" && plan.transfers.at(0).to == "to");

  const PluginInfo plugin{
      "file", "name", "version", "refusal", {{"name", "description", "kind", "memory", true}}};
  CHECK(plugin.name == "name" && plugin.version == "version" && plugin.refusal == "refusal");
  CHECK(plugin.devices.at(0).kind == "kind" && plugin.devices.at(0).memory == "memory");
  CHECK(Model::Fallback{"device", "cause"}.cause == "cause");
}

void check_settings(const std::string& cpu) {
  Config config = on({"released-cpp:1", "cpu"});
  config.threads = 1;
  config.cache_folder = "";
  config.precision = Precision::kFloat16;
  config.layer_precisions = {LayerPrecision{"dense", Precision::kBfloat16}};
  const Plan plan = Runtime(config).plan(Network::load("classifier.onnx"));
  CHECK(warns_of(layer_named(plan, "conv2"), "lacks f16"));
  CHECK(warns_of(layer_named(plan, "dense"), "lacks bf16"));

  for (const Goal goal : {Goal::kLatency, Goal::kThroughput}) {
    config = on({"cpu", "released-c:1"});
    config.goal = goal;
    config.planning_seconds = 0.5;
    const Model model = Runtime(config).load("classifier.onnx");
    CHECK(classifies(model) && !model.plan().candidates.empty());
  }

  config = on({"released-cpp:1", "cpu"});
  config.plugins["released-cpp"].options["fault"] = "fail";
  CHECK(throws([&] { classifies(Runtime(config).load("classifier.onnx")); }, "a planted failure"));
  config.fallback = true;
  const Model model = Runtime(config).load("classifier.onnx");
  CHECK(classifies(model) && layer_named(model.plan(), "dense").device == cpu);
  const Model::Fallback fallback = model.fallbacks().at(0);
  CHECK(fallback.device == "released-cpp:1");
  CHECK(fallback.cause.find("a planted failure") != std::string::npos);
}

}  // namespace

void check_running(const std::string& cpu, unsigned core) {
  check_networks();
  check_runs();
  check_plugins(cpu, core);
  check_plans(cpu);
  check_records_by_position();
  check_settings(cpu);
}

}  // namespace released
