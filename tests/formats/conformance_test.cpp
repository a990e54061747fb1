// ONNX's own conformance cases, from the package libonnx-testdata.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "formats/models.hpp"
#include "formats/onnx/import.hpp"
#include "runtime/internals.hpp"
#include "support/catch.hpp"
#include "support/open_graphs.hpp"

using namespace tandem;
using namespace tandem::test;
namespace fs = std::filesystem;

namespace {

const fs::path kCases = "/usr/share/libonnx-testdata/data";
constexpr int kLeastPassed = 999;

/// ONNX has since corrected their data; docs/onnx.md says how.
const std::set<std::string> kCorrected{"test_cast_FLOAT_to_BFLOAT16",
                                       "test_castlike_BFLOAT16_to_FLOAT",
                                       "test_castlike_BFLOAT16_to_FLOAT_expanded",
                                       "test_castlike_FLOAT_to_BFLOAT16",
                                       "test_castlike_FLOAT_to_BFLOAT16_expanded",
                                       "test_maxunpool_export_with_output_shape",
                                       "test_qlinearmatmul_2D_int8_float16",
                                       "test_qlinearmatmul_2D_int8_float32",
                                       "test_qlinearmatmul_3D_int8_float16",
                                       "test_qlinearmatmul_3D_int8_float32"};

/// The versions that have two such cases give data that are 1e-6 off the exact transform, which is
/// beyond the tolerance for results near 0.
bool is_inexact(const fs::path& folder) {
  return folder.filename().string().starts_with("test_dft_inverse") &&
         fs::exists(kCases / "node/test_dft_inverse_opset19");
}

/// It counts the part of a window that lies beyond the padding, which PyTorch and Tandem do not.
const std::string kAveragedOtherwise =
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True";

/// These align corners with a size that is not whole. Tandem rounds the size first, as the
/// frameworks that train models do.
const std::set<std::string> kAlignedOtherwise{"test_resize_downsample_scales_cubic_align_corners",
                                              "test_resize_downsample_scales_linear_align_corners"};

/// These expect the random numbers of NumPy's generator.
const std::set<std::string> kDrawnOtherwise{
    "test_bernoulli",          "test_bernoulli_double",
    "test_bernoulli_seed",     "test_bernoulli_double_expanded",
    "test_bernoulli_expanded", "test_bernoulli_seed_expanded"};

/// What the models of tools/export_zoo.py and UltraFace are made of.
const std::set<std::string> kModelOperators{"Add",         "AveragePool", "BatchNormalization",
                                            "Cast",        "Clip",        "Concat",
                                            "Constant",    "Conv",        "ConvTranspose",
                                            "Div",         "Erf",         "Exp",
                                            "Gather",      "Gelu",        "Gemm",
                                            "HardSigmoid", "HardSwish",   "LayerNormalization",
                                            "MatMul",      "MaxPool",     "Mul",
                                            "Pow",         "ReduceMean",  "Relu",
                                            "Reshape",     "Resize",      "Shape",
                                            "Sigmoid",     "Slice",       "Softmax",
                                            "Split",       "Sqrt",        "Squeeze",
                                            "Sub",         "Transpose",   "Unsqueeze"};

std::vector<Tensor> read_tensors(const fs::path& folder, const std::string& prefix,
                                 const std::vector<TensorInfo>& ports) {
  std::vector<Tensor> tensors;
  for (const TensorInfo& port : ports) {
    Tensor& tensor = tensors.emplace_back(onnx::read_tensor(
        folder / "test_data_set_0" / fmt::format("{}_{}.pb", prefix, tensors.size())));
    if (port.type != DataType::kBfloat16) continue;
    // NumPy had no such type, so the files hold its bits as uint16.
    const Tensor bits = std::exchange(tensor, Tensor(port.type, tensor.shape()));
    std::ranges::copy(bits.bytes(), tensor.bytes().begin());
  }
  return tensors;
}

/// With the tolerances of ONNX's own runner.
bool matches(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) return false;
  const bool is_float =
      std::set{DataType::kFloat16, DataType::kBfloat16, DataType::kFloat32, DataType::kFloat64}
          .contains(actual.type());
  if (!is_float) return std::ranges::equal(actual.bytes(), expected.bytes());
  return std::ranges::equal(actual.converted(DataType::kFloat64).values<double>(),
                            expected.converted(DataType::kFloat64).values<double>(),
                            [](double a, double b) {
                              return a == b || (std::isnan(a) && std::isnan(b)) ||
                                     std::abs(a - b) <= 1e-7 + 1e-3 * std::abs(b);
                            });
}

Network fixed_for(const Network& network, const std::vector<Tensor>& inputs) {
  const auto& source = Internals::source(network);
  if (!source || source->stages) return network;
  return Internals::network(source->build(given_for(*source, inputs)));
}

/// One case, with the graph fixed for its inputs.
struct Case {
  explicit Case(const fs::path& folder)
      : network(Network::load(folder / "model.onnx")),
        inputs(read_tensors(folder, "input", network.inputs())),
        fixed(fixed_for(network, inputs)),
        expected(read_tensors(folder, "output", network.outputs())) {}

  bool is_passed_by(const Model& model) const {
    return std::ranges::equal(model.run(inputs), expected, matches);
  }

  Network network;
  std::vector<Tensor> inputs;
  Network fixed;
  std::vector<Tensor> expected;
};

bool is_float32_case_of_a_model_operator(const fs::path& folder, const Case& c) {
  if (Internals::is_staged(c.fixed)) return false;
  const auto is_used = [](const onnx::Node& node) { return kModelOperators.contains(node.op); };
  const graph::Graph& graph = Internals::graph(c.fixed);
  const auto computes_float32 = [&](const graph::Node& node) {
    return graph.values[node.inputs[0]].type == DataType::kFloat32 &&
           graph.values[node.outputs[0]].type == DataType::kFloat32;
  };
  return std::ranges::all_of(onnx::read_model(folder / "model.onnx").nodes, is_used) &&
         std::ranges::all_of(graph.nodes, computes_float32);
}

/// `visit` gets each case that is not refused.
template <class Visitor>
void for_each_case(const Runtime& runtime, const Visitor& visit) {
  for (const char* suite : {"node", "simple", "pytorch-converted", "pytorch-operator"})
    for (const fs::path& folder : std::set<fs::path>(fs::directory_iterator(kCases / suite), {})) {
      if (kCorrected.contains(folder.filename()) || kAlignedOtherwise.contains(folder.filename()) ||
          kDrawnOtherwise.contains(folder.filename()) || is_inexact(folder) ||
          folder.filename() == kAveragedOtherwise)
        continue;
      CAPTURE(folder);
      std::optional<Case> loaded;
      try {
        loaded.emplace(folder);
        runtime.plan(loaded->fixed);
      } catch (const Error& refusal) {
        for (const char* op : {"compress", "nonmaxsuppression", "nonzero", "unique"})
          CHECK_THAT(folder.filename().string(), !contains(op));
        CHECK_THAT(refusal.what(), contains("unsupported operators: ") || contains("layer '") ||
                                       contains("input '") || contains("output '"));
        continue;
      }
      visit(folder, *loaded);
    }
}

void check_device(const std::string& device) {
  const Runtime runtime(device == "reference" ? on_devices({device})
                                              : on_devices({device, "reference"}));
  const Runtime alone(on_devices({device}));
  int passed = 0;
  int by_itself = 0;
  for_each_case(runtime, [&](const fs::path& folder, const Case& c) {
    std::string declined;
    try {
      alone.plan(c.fixed);
    } catch (const Error& error) {
      declined = error.what();
    }
    if (is_float32_case_of_a_model_operator(folder, c)) {
      CAPTURE(declined);
      CHECK(declined.empty());
    }
    const bool right = c.is_passed_by((declined.empty() ? alone : runtime).load(c.network));
    CHECK(right);
    passed += right;
    by_itself += right && declined.empty();
  });
  fmt::print("{} cases pass, {} of them wholly on {}\n", passed, by_itself, device);
  CHECK(passed >= kLeastPassed);
}

}  // namespace

#define SKIP_WITHOUT_CASES() SKIP_UNLESS(fs::exists(kCases), "libonnx-testdata is not installed")

TEST_CASE("each conformance case is right on reference, or refused by name") {
  SKIP_WITHOUT_CASES();
  check_device("reference");
}

TEST_CASE("each conformance case is right on cpu, or refused by name") {
  SKIP_WITHOUT_CASES();
  check_device("cpu");
}

TEST_CASE("each conformance case is right on opencl, or refused by name", "[large]") {
  SKIP_WITHOUT_CASES();
  SKIP_UNLESS(is_built("opencl"), "the OpenCL plugin is not built");
  check_device("opencl");
}

TEST_CASE("each conformance case is right on vulkan, or refused by name", "[large]") {
  SKIP_WITHOUT_CASES();
  SKIP_UNLESS(is_built("vulkan"), "the Vulkan plugin is not built");
  check_device("vulkan");
}

TEST_CASE("each conformance case is right with all its axes open, also at other sizes", "[large]") {
  SKIP_WITHOUT_CASES();
  const TemporaryFolder scratch;
  int resized = 0;
  for_each_case(Runtime(on_devices({"reference"})), [&](const fs::path& folder, const Case& c) {
    onnx::Model model = onnx::read_model(folder / "model.onnx");
    for (onnx::ValueInfo& input : model.inputs) std::ranges::fill(*input.shape, onnx::Dimension());
    for (onnx::ValueInfo& output : model.outputs) output.shape.reset();
    model.opsets.emplace("", 17);  // A case of the domain ai.onnx.ml states no other.
    onnx::write_model(model, scratch / "open.onnx");
    const graph::Source source = onnx::open(scratch / "open.onnx", {});
    if (source.stages) return;
    const OpenGraph open(source, c.inputs);
    CHECK(std::ranges::equal(open.run(c.inputs), c.expected, matches));

    // Axes of one size grow together. The old elements repeat, so that indices stay in range.
    for (std::int64_t size = 1; size <= 7; ++size) {
      std::vector<Tensor> inputs = c.inputs;
      bool grew = false;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        Shape shape = inputs[i].shape();
        std::ranges::replace(shape, size, size + 3);
        if (source.decides_a_shape[i] || shape == inputs[i].shape()) continue;
        const auto old = c.inputs[i].bytes();
        inputs[i] = Tensor(inputs[i].type(), shape);
        for (std::size_t at = 0; std::byte & byte : inputs[i].bytes())
          byte = old[at++ % old.size()];
        grew = true;
      }
      if (!grew || !open.admits(inputs)) continue;
      CAPTURE(size);
      CHECK(std::ranges::equal(open.run(inputs), run_fixed(source, inputs), matches));
      ++resized;
    }
  });
  CHECK(resized > 1000);
}

TEST_CASE("each conformance case that loads is still right once saved") {
  SKIP_WITHOUT_CASES();
  const Runtime runtime(on_devices({"reference"}));
  const TemporaryFolder scratch;
  for_each_case(runtime, [&](const fs::path& /*folder*/, const Case& c) {
    const auto is_empty = [](const Tensor& input) { return input.bytes().empty(); };
    if (std::ranges::any_of(c.inputs, is_empty) || Internals::is_staged(c.fixed)) return;
    c.fixed.save(scratch / "saved.onnx");
    CHECK(c.is_passed_by(runtime.load(scratch / "saved.onnx")));
  });
}
