#include "io/classes.hpp"

#include <cmath>

#include "support/catch.hpp"
#include "support/networks.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

Names labels(const std::string& content, std::size_t classes) {
  const TemporaryFolder folder;
  return io::load_labels(folder.write("labels.txt", content), classes);
}

TEST_CASE("labels: the way a file was saved does not change the names") {
  const std::string content = GENERATE(values<std::string>({
      "cat\ndog, hound\ncafé\n",
      "cat\ndog, hound\ncafé",
      "cat\r\ndog, hound\r\ncafé\r\n",
      "cat\rdog, hound\rcafé\r",
      "\xef\xbb\xbf"s + "cat\ndog, hound\ncafé\n",
      "cat \n\tdog, hound\ncafé\n\n \n",
      "cat\r\n\"dog, hound\"\r\ncafé\r\n",
      "0,cat\n1,\"dog, hound\"\n2,café\n",
      "0,cat\n1,dog, hound\n2,café\n",
      "0  cat\n1  dog, hound\n2: café\n",
      "2,café\n0,cat\n1,dog, hound\n",
      "\"index\",\"name\"\n\"0\",\"cat\"\n\"1\",\"dog, hound\"\n\"2\",\"café\"\n",
      "name;class\ncafé;2\ncat;0\ndog, hound;1\n",
  }));
  CHECK(labels(content, 3) == Names{"cat", "dog, hound", "café"});
}

TEST_CASE("labels: numbers and blank lines that are names keep their places") {
  CHECK(labels("0\n1\n2\n", 3) == Names{"0", "1", "2"});
  CHECK(labels("0 cars\n2 cars\n", 2) == Names{"0 cars", "2 cars"});
  CHECK(labels("0 cars\n0 vans\n", 2) == Names{"0 cars", "0 vans"});
  CHECK(labels("digit 0\ndigit 1\n", 2) == Names{"digit 0", "digit 1"});
  CHECK(labels("cat\n\ndog\n", 3) == Names{"cat", "", "dog"});
}

TEST_CASE("labels: 1000 names for 1001 classes, or the reverse, never shift") {
  std::string thousand;
  for (int index = 0; index < 1000; ++index) thousand += "name" + std::to_string(index) + "\n";
  CHECK(labels(thousand, 1001).at(286) == "name285");
  CHECK(labels("background\n" + thousand, 1000).at(285) == "name285");
  CHECK_THROWS_WITH(labels(thousand + "extra\n", 1000),
                    contains("labels.txt has 1001 lines") && contains("1000 classes"));
  CHECK_THROWS_AS(labels("background\n" + thousand.substr(thousand.find('\n') + 1), 1001), Error);
  CHECK_THROWS_AS(labels("cat\ndog\n", 3), Error);
  CHECK_THROWS_AS(labels("", 3), Error);
}

TEST_CASE("labels: a number that ends a name is kept") {
  CHECK(labels("background\ndigit 0\ndigit 1\n", 2).at(1) == "digit 1");
  CHECK_THROWS_WITH(labels("none\ndigit 0\ndigit 1\n", 2), contains("3 lines"));
}

TEST_CASE("labels: another encoding is refused by line") {
  CHECK_THROWS_WITH(labels("cat\ncaf\xe9\n", 2), contains("labels.txt:2") && contains("UTF-8"));
  CHECK_THROWS_WITH(labels("\xff\xfex\0\n\0"s, 1), contains("UTF-8"));
  CHECK_THROWS_WITH(labels("x\0\n\0"s, 2), contains("UTF-8"));
}

TEST_CASE("classes: only one long axis after the batch holds scores") {
  CHECK(io::class_count({10}) == 10);
  CHECK(io::class_count({4, 10}) == 10);
  CHECK(io::class_count({1, 1000, 1, 1}) == 1000);
  CHECK(io::class_count({1, 1, 1, 1001}) == 1001);
  CHECK(io::class_count({1, 4420, 2}) == 0);
  CHECK(io::class_count({4, 1}) == 0);
  CHECK(io::class_count({}) == 0);
}

TEST_CASE("classes: each member of a batch is ranked, with ties by index and NaN last") {
  const auto best = io::top_predictions(float_tensor({2, 4}, {1, 3, 3, 2, NAN, -1, 5, 0}), 9);
  std::vector<std::size_t> order;
  for (const auto& member : best)
    for (const io::Prediction& prediction : member) order.push_back(prediction.index);
  CHECK(order == std::vector<std::size_t>{1, 2, 3, 0, 2, 3, 1, 0});
  CHECK(best[1][0].score == 5);
}

}  // namespace
}  // namespace tandem::test
