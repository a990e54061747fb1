#include "io/sample_list.hpp"

#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

std::vector<io::Sample> samples(const std::string& content) {
  const TemporaryFolder folder;
  return io::load_samples(folder.write("list.txt", content), "pictures");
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

TEST_CASE("lists: the order and the number of columns do not change the samples") {
  const std::string content = GENERATE(values<std::string>({
      "class,picture\n7,my cat.jpg\n12,b.png\n",
      "7 my cat.jpg\n12 b.png\n",
      "class picture\n7 my cat.jpg\n12 b.png\n",
      "File name Class\nmy cat.jpg 7\nb.png 12\n",
      "picture,class,note\nmy cat.jpg,7,\"blurred, dark\"\nb.png,12\n",
      "picture,class,note\nmy cat.jpg,7,blurred, dark\nb.png,12,3\n",
      "picture,class,note\nmy cat.jpg,7,\"two\nlines\"\nb.png,12,like c.png\n",
      "picture class note\n\"my cat.jpg\" 7 very dark\nb.png 12 -\n",
      "fold,class_id,width,image_path\n1,7,640,my cat.jpg\n2,12,320,b.png\n",
      "ImageID;LabelName;LabelIndex;FileName\n1;cat;7,0;my cat.jpg\n2;bee;12,0;b.png\n",
      ",file,label,predicted_label\n0,my cat.jpg,7,3\n1,b.png,12,4\n",
      "note\tpicture\tclass\n\tmy cat.jpg\t7\nfine\tb.png\t12\n",
      "Nr.|Bild|Klasse|Notiz\n1|my cat.jpg|7|gut\n2|b.png|12|\n",
      "Test set 2024\n\nclass,picture\n7,my cat.jpg\nclass,picture\n12,b.png\n19,Total\n",
      "picture class number\nmy cat.jpg 7\nb.png 12\n",
      "# picture, then class, from zero\nmy cat.jpg 7\nb.png 12\n",
      "path, relative to root, class\nmy cat.jpg,7\nb.png,12\n",
      "# from a.jpg onwards\nclass,picture\n7,my cat.jpg\n12,b.png\n",
      "Bild;Klasse;Notiz\n# first batch\nmy cat.jpg;7;gut\nb.png;12;\n",
      "# picture,class\nmy cat.jpg,7\n# c.png,3\nb.png,12\n",
  }));
  CAPTURE(content);
  const std::vector<io::Sample> read = samples(content);
  REQUIRE(read.size() == 2);
  CHECK(read[0].picture == "pictures/my cat.jpg");
  CHECK(read[0].expected == 7);
  CHECK(read[1].picture == "pictures/b.png");
  CHECK(read[1].expected == 12);
}

TEST_CASE("lists: a name needs no extension, and with two columns no quotes") {
  CHECK(samples("picture,class\ncat, asleep.png,3").at(0).picture == "pictures/cat, asleep.png");
  CHECK(samples("class,picture\n3,cat, asleep.png").at(0).picture == "pictures/cat, asleep.png");
  CHECK(samples("class,picture,fold\n3,0017,1").at(0).picture == "pictures/0017");
  CHECK(samples("class,picture\n3,0017").at(0).expected == 3);
  CHECK(samples("image_class_1 3\nb.png 4").size() == 2);
}

TEST_CASE("lists: a column is never guessed") {
  const auto [content, cause] = GENERATE(table<std::string, std::string>({
      {"picture,a,b\na.png,1,2\n", "list.txt:1: cannot tell which of the columns"},
      {"picture,coarse label,fine label\na.png,1,2\n", "the title 'class'"},
      {"left,right,class\na.png,b.png,2\n", "the title 'picture'"},
      {"id,picture,animal\n1,a.png,cat\n", "the title 'class'"},
      {"size,picture,label\n1,a.png,cat\n", "list.txt:2: expected a picture under 'picture'"},
      {"picture,fold,class\na.png,1,2,3\n", "list.txt:2: found more cells"},
      {"picture,size,class,note\na.png,1,500,3,fine\n", "list.txt:2: found more cells"},
      {"picture,class,note\na.png,1,\"dark\nb.png,2,\n", "list.txt:2: a quote"},
      {"a.png,1,2\n", "needs a first row of titles"},
      {"a.png,1,dark\n", "needs a first row of titles"},
  }));
  CHECK_THROWS_WITH(samples(content), contains(cause));
}

}  // namespace
}  // namespace tandem::test
