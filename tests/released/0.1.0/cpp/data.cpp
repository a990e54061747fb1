// Tensors, errors, .npy files and configs.
#include <cstdlib>
#include <tandem/config.hpp>
#include <tandem/error.hpp>
#include <tandem/npy.hpp>
#include <tandem/tensor.hpp>

#include "checks.hpp"

namespace released {
namespace {

using namespace tandem;
namespace fs = std::filesystem;

static_assert(std::is_base_of_v<std::runtime_error, Error> && std::is_base_of_v<Error, Cancelled>);
static_assert(std::is_same_v<Shape, std::vector<std::int64_t>>);
static_assert(std::is_same_v<InputShapes, std::map<std::string, Shape>>);

void check_type(DataType type, int number, std::string_view name, std::size_t bytes) {
  CHECK(static_cast<std::int32_t>(type) == number && to_string(type) == name);
  const Tensor converted = tensor_of({2}, {0, 1}).converted(type);
  CHECK(converted.type() == type && converted.bytes().size() == 2 * bytes);
  CHECK(floats(converted.converted(DataType::kFloat32)) == Floats{0, 1});
}

template <class T>
void check_type(DataType type, int number, std::string_view name) {
  check_type(type, number, name, sizeof(T));
  constexpr DataType kOwn = data_type_of<T>();
  CHECK(kOwn == type && tensor_of({1}, {1}).converted(type).values<T>()[0] == T{1});
}

void check_types() {
  check_type<float>(DataType::kFloat32, 1, "float32");
  check_type<std::uint8_t>(DataType::kUint8, 2, "uint8");
  check_type<std::int8_t>(DataType::kInt8, 3, "int8");
  check_type<std::uint16_t>(DataType::kUint16, 4, "uint16");
  check_type<std::int16_t>(DataType::kInt16, 5, "int16");
  check_type<std::int32_t>(DataType::kInt32, 6, "int32");
  check_type<std::int64_t>(DataType::kInt64, 7, "int64");
  check_type<bool>(DataType::kBool, 9, "bool");
  check_type(DataType::kFloat16, 10, "float16", 2);
  check_type<double>(DataType::kFloat64, 11, "float64");
  check_type<std::uint32_t>(DataType::kUint32, 12, "uint32");
  check_type<std::uint64_t>(DataType::kUint64, 13, "uint64");
  check_type(DataType::kBfloat16, 16, "bfloat16", 2);
  CHECK(to_string(Shape{1, 3, 224}) == "1x3x224" && to_string(Shape{}) == "scalar");
}

void check_tensors() {
  Tensor zeros(DataType::kFloat32, {2, 2});
  CHECK(zeros.shape() == Shape{2, 2} && floats(zeros) == Floats(4, 0));
  Tensor copy = zeros;
  copy.values<float>()[3] = 300;
  CHECK(floats(zeros)[3] == 300);
  CHECK(throws([&] { zeros.values<std::int32_t>(); }));
  CHECK(throws([&] { zeros.converted(DataType::kUint8); }));

  Floats own{1, 2};
  Tensor view(DataType::kFloat32, {2}, std::as_writable_bytes(std::span(own)));
  const std::span<std::byte> bytes = view.bytes();
  CHECK(static_cast<void*>(bytes.data()) == own.data());

  auto owner = std::make_shared<Floats>(own);
  const std::weak_ptr<Floats> watch = owner;
  const Tensor kept(DataType::kFloat32, {2}, std::as_writable_bytes(std::span(*owner)), owner);
  owner.reset();
  CHECK(!watch.expired() && floats(kept) == own);

  const TensorInfo info{"x", DataType::kInt8, {2}, 0.5F, 3};
  CHECK(info.name == "x" && info.type == DataType::kInt8 && info.shape == Shape{2});
  CHECK(info.scale == 0.5F && info.zero_point == 3);
  CHECK(TensorInfo().type == DataType::kFloat32 && TensorInfo().scale == 0);

  save_npy("saved.npy", kept.converted(DataType::kInt16));
  CHECK(load_npy("saved.npy").values<std::int16_t>()[1] == 2);
  CHECK(floats(load_npy(fs::path("custom_input.npy"))) == Floats{0, 1, -1, -8});
  CHECK(throws([] { load_npy("absent.npy"); }, "absent.npy"));
  CHECK(throws([] { throw Error(std::string("own")); }, "own"));
  CHECK(throws([] { throw Cancelled(); }));
}

void check_config_in_code() {
  const Config plain;
  CHECK(plain.plugin_folders.empty() && plain.plugin_files.empty() && plain.plugins.empty());
  CHECK(plain.core_groups.empty() && plain.devices.empty() && plain.pins.empty());
  CHECK(!plain.fallback && plain.goal == Goal::kLatency && plain.planning_seconds == 30);
  CHECK(!plain.plan_file && plain.max_in_flight == 0 && plain.threads == 0);
  CHECK(plain.precision == Precision::kFloat32 && plain.layer_precisions.empty());
  CHECK(!plain.cache_folder);
  CHECK(PluginConfig().enabled && !PluginConfig().isolate && PluginConfig().deadline_seconds == 60);

  // Designated fields must stay in their order, and so must those given by position.
  const Config named{
      .plugin_folders = {"a"},
      .plugin_files = {"b"},
      .plugins = {{"c", {.enabled = false, .options = {}, .isolate = true, .deadline_seconds = 1}}},
      .core_groups = {{"d", {1}}},
      .devices = {"e"},
      .pins = {{.pattern = "f", .device = "g"}},
      .fallback = true,
      .goal = Goal::kListed,
      .planning_seconds = 2,
      .plan_file = "h",
      .max_in_flight = 3,
      .threads = 4,
      .precision = Precision::kFloat16,
      .layer_precisions = {{.pattern = "i", .precision = Precision::kBfloat16}},
      .cache_folder = "j"};
  const Config placed{{"a"},
                      {"b"},
                      {{"c", {false, {{"k", "l"}}, true, 1}}},
                      {{"d", {1}}},
                      {"e"},
                      {{"f", "g"}},
                      true,
                      Goal::kListed,
                      2,
                      "h",
                      3,
                      4,
                      Precision::kFloat16,
                      {{"i", Precision::kBfloat16}},
                      "j"};
  for (const Config& config : {named, placed}) {
    CHECK(config.plugin_folders.at(0) == "a" && config.plugin_files.at(0) == "b");
    CHECK(!config.plugins.at("c").enabled && config.plugins.at("c").isolate);
    CHECK(config.pins.at(0).pattern == "f" && config.pins.at(0).device == "g");
    CHECK(config.plan_file == "h" && config.max_in_flight == 3 && config.threads == 4);
    CHECK(config.layer_precisions.at(0).pattern == "i" && config.cache_folder == "j");
  }
}

void check_config_files() {
  const auto is = [](const fs::path& path, const char* name) {
    return fs::weakly_canonical(path) == fs::current_path() / name;
  };
  const Config all = Config::load("every_key.toml");
  CHECK(all.plugin_files.size() == 1 && is(all.plugin_files.at(0), "plugins/released_cpp.so"));
  CHECK(all.plugin_folders.size() == 1 && is(all.plugin_folders.at(0), "more plugins"));
  CHECK(all.devices == std::vector<std::string>{"released-cpp:1", "released-c:1", "cpu", "near"});
  CHECK(all.goal == Goal::kListed && all.planning_seconds == 12.5);
  CHECK(is(all.plan_file.value(), "latency.plan.toml") &&
        is(all.cache_folder.value(), "own cache"));
  CHECK(all.max_in_flight == 3 && all.threads == 1 && all.fallback);
  CHECK(all.precision == Precision::kBfloat16);
  CHECK(all.core_groups.at("near") == std::vector<unsigned>{0, 1, 4});
  const PluginConfig& plugin = all.plugins.at("released-cpp");
  CHECK(plugin.enabled && plugin.isolate && plugin.deadline_seconds == 600);
  CHECK(plugin.options ==
        std::map<std::string, std::string>{{"label", "42"}, {"fault", "none"}, {"report", "true"}});
  CHECK(!all.plugins.at("reference").enabled);
  CHECK(all.pins.size() == 1 && all.pins.at(0).pattern == "softmax" &&
        all.pins.at(0).device == "near");
  CHECK(all.layer_precisions.size() == 2 && all.layer_precisions.at(1).pattern == "dense");
  CHECK(all.layer_precisions.at(0).precision == Precision::kFloat32);
  CHECK(all.layer_precisions.at(1).precision == Precision::kFloat16);

  const Config other = Config::load("other_forms.toml");
  CHECK(other.goal == Goal::kThroughput && other.precision == Precision::kFloat16);
  CHECK(other.planning_seconds == 5 && other.cache_folder.value().empty());
  CHECK(other.plugin_folders ==
        std::vector<fs::path>{fs::path(std::getenv("HOME")) / "plugins", "/opt/plugins"});
  CHECK(other.core_groups.at("big") == std::vector<unsigned>{2, 3});
  CHECK(other.core_groups.at("little") == std::vector<unsigned>{0});
  CHECK(other.pins.at(0).device == "big" && other.plugins.at("cpu").options.at("gain") == "0.5");
}

}  // namespace

void check_data() {
  check_types();
  check_tensors();
  check_config_in_code();
  check_config_files();
}

}  // namespace released
