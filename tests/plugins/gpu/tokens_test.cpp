// A decoder's tokens: weights by blocks, and a key-value cache that stays on the device.
#include "formats/models.hpp"
#include "helpers.hpp"

namespace tandem::test {
namespace {

constexpr std::int64_t kDecoderWidth = 32;  ///< Two heads, which share their keys.
constexpr std::int64_t kDecoderHead = 16;

/// As onnxruntime-genai's builder writes it. "x" has the embeddings of the new tokens.
class DecoderFile : public OnnxFile {
 public:
  explicit DecoderFile(int layers) : OnnxFile(21, {}, {}) {
    model.opsets["com.microsoft"] = 1;
    const auto port = [](const std::string& name, std::vector<onnx::Dimension> sizes,
                         DataType type = DataType::kFloat32) {
      return onnx::ValueInfo{name, type, std::move(sizes)};
    };
    model.inputs = {port("x", {{1}, {{}, "new"}, {kDecoderWidth}}),
                    port("mask", {{1}, {{}, "total"}}, DataType::kInt64)};
    model.outputs = {port("y", {{1}, {{}, "new"}, {kDecoderWidth}})};
    Tensor one(DataType::kInt64, {1});
    one.values<std::int64_t>()[0] = 1;
    weight("one", one)
        .weight("cos", random_tensor({400, 8}, 1))
        .weight("sin", random_tensor({400, 8}, 2));
    const auto narrowed = [&](const std::string& x) {
      return add("Cast", {x}, {{"to", integer(6)}});
    };
    const std::string count = add("ReduceSum", {"mask", "one"}, {{"keepdims", integer(0)}});
    const std::string last = narrowed(add("Sub", {count, "one"}));
    const std::string total = narrowed(add("Gather", {add("Shape", {"mask"}), "one"}));
    std::string x = "x";
    for (int layer = 0; layer < layers; ++layer) {
      const std::string key = std::to_string(layer) + ".key";
      const std::string value = std::to_string(layer) + ".value";
      for (const std::string& cache : {key, value}) {
        model.inputs.push_back(
            port("past_key_values." + cache, {{1}, {1}, {{}, "past"}, {kDecoderHead}}));
        model.outputs.push_back(
            port("present." + cache, {{1}, {1}, {{}, "total"}, {kDecoderHead}}));
      }
      const std::string attended =
          add("GroupQueryAttention",
              {product(normalised(x), 2 * kDecoderWidth), "", "", "past_key_values." + key,
               "past_key_values." + value, last, total, "cos", "sin"},
              {{"num_heads", integer(2)}, {"kv_num_heads", integer(1)}, {"do_rotary", integer(1)}},
              true);
      model.nodes.back().outputs.insert(model.nodes.back().outputs.end(),
                                        {"present." + key, "present." + value});
      x = add("Add", {x, product(attended, kDecoderWidth)});
      const std::string y = normalised(x);
      const std::string gate = product(y, kDecoderWidth);
      const std::string swish = add("Mul", {gate, add("Sigmoid", {gate})});
      x = add("Add", {x, product(add("Mul", {swish, product(y, kDecoderWidth)}), kDecoderWidth)});
    }
    model.nodes.back().outputs = {"y"};
  }

 private:
  std::string add(const std::string& op, std::vector<std::string> inputs,
                  decltype(onnx::Node::attributes) attributes = {}, bool is_microsofts = false) {
    std::string name = op + std::to_string(model.nodes.size());
    model.nodes.push_back({name,
                           op,
                           std::move(inputs),
                           {name},
                           std::move(attributes),
                           is_microsofts ? "com.microsoft" : ""});
    return name;
  }

  std::string stored(const Shape& shape, float low, float high,
                     DataType type = DataType::kFloat32) {
    std::string name = "stored" + std::to_string(++seed_);
    weight(name, random_tensor(shape, seed_, low, high).converted(type));
    return name;
  }

  std::string normalised(const std::string& x) {
    return add("SimplifiedLayerNormalization", {x, stored({kDecoderWidth}, 0.5F, 1.5F)});
  }

  std::string product(const std::string& x, std::int64_t columns) {
    return add(
        "MatMulNBits",
        {x, stored({columns, 1, 16}, 0, 255, DataType::kUint8), stored({columns}, -0.05F, 0.05F)},
        {{"K", integer(kDecoderWidth)},
         {"N", integer(columns)},
         {"bits", integer(4)},
         {"block_size", integer(32)}},
        true);
  }

  std::uint32_t seed_ = 0;
};

/// Feeds a context of each model the same tokens.
struct DecoderPair {
  DecoderPair(int layers, Config config, const std::string& token_device = "")
      : file(layers),
        model(load(std::move(config))),
        actual(model, {.token_device = token_device}) {}

  Model load(Config config) const {
    if (config.devices.size() == 1) config.devices.emplace_back("cpu");
    return Runtime(config).load(file.load());
  }

  double error_of_next(std::int64_t count) {
    Tensor mask(DataType::kInt64, {1, actual.length() + count});
    std::ranges::fill(mask.values<std::int64_t>(), 1);
    const std::vector inputs{random_tensor({1, count, kDecoderWidth}, ++seed), mask};
    return relative_error(actual.run(inputs)[0], expected.run(inputs)[0]);
  }

  DecoderFile file;
  Model model;
  Context actual;
  Context expected{load(on_devices({"reference"}))};
  std::uint32_t seed = 0;
};

void check_tokens(DecoderPair& pair, std::int64_t prompt, double tolerance) {
  CHECK(pair.error_of_next(prompt) < tolerance);
  for (int i = 0; i < 5; ++i) CHECK(pair.error_of_next(1) < tolerance);
  pair.actual.truncate(prompt - 2);
  pair.expected.truncate(prompt - 2);
  for (const std::int64_t count : {1, 3, 1}) CHECK(pair.error_of_next(count) < tolerance);
}

TEST_CASE("a context's caches stay on the device", "[large]") {
  DecoderPair pair(2, on_gpu({{"zero_copy", "false"}}));
  // The keys are shared out among work-groups from 128 positions on.
  check_tokens(pair, 125, 1e-5);
  const std::uint64_t before = pair.model.bytes_copied();
  pair.error_of_next(1);
  // The token and its result, and a few numbers for its position.
  CHECK(pair.model.bytes_copied() - before <= 2 * kDecoderWidth * sizeof(float) + 32);
}

TEST_CASE("a context's caches stay on the device in f16", "[full]") {
  DecoderPair pair(2, on_gpu({{"zero_copy", "false"}}, Precision::kFloat16));
  check_tokens(pair, 125, 1e-2);
}

TEST_CASE("prompts and tokens may be on different devices", "[large]") {
  Config config = on_gpu({{"zero_copy", GENERATE("false", "true")}});
  const bool has_prompts = GENERATE(false, true);
  if (!has_prompts) config.devices.insert(config.devices.begin(), "cpu");
  DecoderPair pair(1, config, has_prompts ? "cpu" : gpu_plugin());
  check_tokens(pair, 9, 1e-5);
}

TEST_CASE("a token goes through a decoder in one chain", "[large][coherent][vulkan]") {
  if (gpu_plugin() != "vulkan") return;
  SKIP_UNLESS(has_coherent_groups(), "the device cannot chain");
  const std::string log = log_of([] {
    Config config = on_gpu({{"chain", "true"}, {"zero_copy", "false"}, {"cache", "false"}});
    config.devices.insert(config.devices.begin(), "cpu");
    DecoderPair pair(5, config, "vulkan");
    check_tokens(pair, 125, 1e-5);
  });
  CHECK_THAT(log, contains("checked token_chained"));
  CHECK_THAT(log, !contains("wrongly"));
}

}  // namespace
}  // namespace tandem::test
