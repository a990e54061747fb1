// Tuning files that another version wrote.
#include <filesystem>

#include "helpers.hpp"

namespace tandem::test {
namespace {

Network padded_convolution() {
  GraphMaker g;
  return g.finish({g.conv(g.input({1, 4, 6, 6}), 8, 3, 3, kPadded)});
}

// As the first release spells them.
const std::string kProduct = "7,0,0,1,36,8,36,6,3,3,1,1";
const std::string kLaunch = "launch f32 " + kProduct;
const std::string kAlgorithm = "winograd f32 " + kProduct;

}  // namespace

TEST_CASE("the first release's tuned choices are followed", "[large]") {
  const TemporaryFolder folder;
  const auto file = folder.write(
      "old.tuning", tuning_text({kLaunch + "\tdirect4x4\trapid", kAlgorithm + "\tno\trapid"}));
  Methods methods;
  const std::string log = log_of(
      [&] { methods = checked_launches(padded_convolution(), on_gpu({{"tuner_file", file}})); });
  CHECK(count_of(methods, "direct4x4") == 1);
  CHECK_THAT(log, !contains("no longer applies"));
  CHECK_THAT(log, contains("old.tuning' has no choice on") && contains("'launch f32 0,"));
}

TEST_CASE("a tuned choice that no longer applies is reported, and stays in the file", "[large]") {
  const std::vector<std::string> lapsed{
      kLaunch + "\tround17\tnormal", kAlgorithm + "\tF6x6\tnormal",
      "strassen f32 " + kProduct + "\tyes\tnormal", "launch f32 7,0,0\tdirect4x4\tnormal"};
  const std::string elsewhere = "Another GPU\tunheard of\tround17\trapid\n";
  const TemporaryFolder folder;
  const auto file = folder.write("old.tuning", tuning_text(lapsed) + elsewhere);
  const Methods untuned = checked_launches(padded_convolution(), on_gpu());

  const std::string effort = GENERATE("off", "rapid");
  Methods methods;
  const std::string log = log_of([&] {
    methods =
        checked_launches(padded_convolution(), on_gpu({{"tuner", effort}, {"tuner_file", file}}));
  });
  CHECK(methods[1] == untuned[1]);
  const std::string text = read_text(file);
  for (const std::string& entry : lapsed) {
    CHECK_THAT(log, contains("for '" + entry.substr(0, entry.find('\t')) + "' no longer applies"));
    CHECK_THAT(text, contains('\t' + entry + '\n'));
  }
  CHECK_THAT(log, contains("old.tuning': the choice 'round17'") && !contains("unheard of"));
  CHECK_THAT(text, contains(elsewhere));
  CHECK((text.find("\tplain") != std::string::npos) == (effort == "rapid"));
}

}  // namespace tandem::test
