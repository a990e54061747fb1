#include "io/classes.hpp"

#include <cmath>

#include "io/validation.hpp"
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

std::vector<io::Sample> samples(const std::string& content) {
  const TemporaryFolder folder;
  return io::load_samples(folder.write("list.txt", content), "pictures");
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
  }));
  CHECK(labels(content, 3) == Names{"cat", "dog, hound", "café"});
}

TEST_CASE("labels: numbers and blank lines that are names keep their places") {
  CHECK(labels("0\n1\n2\n", 3) == Names{"0", "1", "2"});
  CHECK(labels("0 cars\n2 cars\n", 2) == Names{"0 cars", "2 cars"});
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

TEST_CASE("lists: the way a file was saved does not change the samples") {
  const std::string content = GENERATE(values<std::string>({
      "my cat.jpg 7\n/b.png 12\n",
      "\xef\xbb\xbfmy cat.jpg\t7\r\n\r\n/b.png   12 \r\n",
      "File name,Class\r\nmy cat.jpg,7\r\n\\b.png,12\r\n",
      "my cat.jpg,7.0\n/b.png,1.2E+01\n",
      "my cat.jpg,7\n/b.png, 12",
      "my cat.jpg,7,\n/b.png,12,\n,,\n",
      "\"my cat.jpg\";\"7\"\n\"/b.png\";12\n",
  }));
  const std::vector<io::Sample> read = samples(content);
  REQUIRE(read.size() == 2);
  CHECK(read[0].picture == "pictures/my cat.jpg");
  CHECK(read[0].expected == 7);
  CHECK(read[1].picture == "/b.png");
  CHECK(read[1].expected == 12);
}

TEST_CASE("lists: a name keeps its accents, commas and quotes") {
  CHECK(samples("\"été, \"\"2\"\".png\",3").at(0).picture == "pictures/été, \"2\".png");
}

TEST_CASE("lists: a line without a picture or a class is refused by number") {
  const std::string line =
      GENERATE("b.png", "7", "b.png cat", "b.png 1.5", "b.png nan", "b.png inf", ",7", "b.png,");
  CHECK_THROWS_WITH(samples("a.png 1\n\n" + line), contains("list.txt:3") && contains(line));
  CHECK_THROWS_WITH(samples("\n"), contains("lists no pictures"));
}

}  // namespace
}  // namespace tandem::test
