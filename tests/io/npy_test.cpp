#include <numeric>
#include <tandem/npy.hpp>

#include "formats/npy_constant.hpp"
#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

std::filesystem::path numpy_file(const std::string& name) {
  return source_path("tests/io/data/" + name + ".npy");
}

std::vector<float> as_floats(const Tensor& tensor) {
  return floats(tensor.converted(DataType::kFloat32));
}

std::string with_header(const std::string& dictionary, std::size_t data_bytes) {
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(dictionary.size()) + '\0' +
         dictionary + std::string(data_bytes, '\0');
}

std::string array_of(const std::string& type, const std::string& shape, std::size_t data_bytes) {
  return with_header("{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}",
                     data_bytes);
}

TEST_CASE("npy: every version, width, byte order and axis order gives the same values") {
  const auto [name, type] = GENERATE(table<std::string, DataType>({
      {"float32", DataType::kFloat32},
      {"float16_v2", DataType::kFloat16},
      {"float64_v3", DataType::kFloat64},
      {"big_endian_fortran", DataType::kInt32},
  }));
  CAPTURE(name);
  std::vector<float> counting(24);
  std::iota(counting.begin(), counting.end(), 0.0f);
  for (const Tensor& tensor :
       {load_npy(numpy_file(name)), io::npy_constant(numpy_file(name)).read()}) {
    CHECK(tensor.type() == type);
    CHECK(tensor.shape() == Shape{2, 3, 4});
    CHECK(as_floats(tensor) == counting);
  }
}

TEST_CASE("npy: a scalar has no dimensions") {
  const Tensor scalar = load_npy(numpy_file("scalar"));
  CHECK(scalar.shape().empty());
  CHECK(floats(scalar) == std::vector{2.5f});
}

TEST_CASE("npy: what is written is read back, in any type and rank") {
  const TemporaryFolder folder;
  const auto type = GENERATE(DataType::kFloat32, DataType::kFloat16, DataType::kUint8,
                             DataType::kInt64, DataType::kBfloat16);
  const auto shape = GENERATE(Shape{}, Shape{5}, Shape{0, 3}, Shape{2, 1, 3});
  const Tensor written = random_tensor(shape, 1, 0, 100).converted(type);
  save_npy(folder / "a.npy", written);
  const Tensor read = load_npy(folder / "a.npy");
  CHECK(read.type() == (type == DataType::kBfloat16 ? DataType::kFloat32 : type));
  CHECK(read.shape() == shape);
  CHECK(as_floats(read) == as_floats(written));
}

TEST_CASE("npy: a written file is byte for byte what NumPy writes") {
  const TemporaryFolder folder;
  save_npy(folder / "a.npy", load_npy(numpy_file("float32")));
  CHECK(read_text(folder / "a.npy") == read_text(numpy_file("float32")));
}

TEST_CASE("npy: a file that is not an array of numbers is refused by name and cause") {
  const auto [content, cause] = GENERATE(table<std::string, std::string>({
      {read_text(numpy_file("objects")), "Python objects"},
      {"", "not a .npy file"},
      {"1,2,3\n4,5,6\n", "not a .npy file"},
      {"PK\3\4 and so on", ".npz archive"},
      {"\x93NUMPY\4 and so on", "version 4"},
      {array_of("'<c8'", "(1,)", 8), "'c8'"},
      {array_of("[('a', '<f4')]", "(1,)", 4), "named fields"},
      {array_of("'<f4'", "(2, 3)", 20), "takes 24 bytes, but the file has 20"},
      {array_of("'<f4'", "(2, 3)", 48), "takes 24 bytes, but the file has 48"},
      {array_of("'<f4'", "(-1, 3)", 12), "negative"},
      {array_of("'<f4'", "(4294967296, 4294967296)", 0), "4294967296"},
      {array_of("'<f4'", "(two,)", 8), "damaged"},
      {with_header("{'descr': '<f4', 'shape': (1,)}", 4), "damaged"},
  }));
  const TemporaryFolder folder;
  const auto file = folder.write("bad.npy", content);
  CHECK_THROWS_WITH(load_npy(file), contains("bad.npy") && contains(cause));
  CHECK_THROWS_WITH(io::npy_constant(file), contains("bad.npy") && contains(cause));
}

TEST_CASE("npy: a file cut at any length is refused") {
  const TemporaryFolder folder;
  const std::string whole = read_text(numpy_file("float16_v2"));
  for (std::size_t length = 0; length < whole.size(); ++length)
    CHECK_THROWS_AS(load_npy(folder.write("cut.npy", whole.substr(0, length))), Error);
}

TEST_CASE("npy: a weight is not read from a file that has changed") {
  const TemporaryFolder folder;
  const auto file = folder / "w.npy";
  save_npy(file, float_tensor({2}, {1, 2}));
  const graph::Constant weight = io::npy_constant(file);
  const auto written = std::filesystem::last_write_time(file);
  save_npy(file, float_tensor({2}, {3, 4}));
  std::filesystem::last_write_time(file, written + std::chrono::seconds(1));
  CHECK_THROWS_WITH(weight.read(), contains("w.npy") && contains("changed"));
}

}  // namespace
}  // namespace tandem::test
