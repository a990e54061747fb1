// A plugin's file that a copy or a download left unfinished.
#include <tandem/runtime.hpp>

#include "apps/program.hpp"
#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

std::string whole_plugin() { return read_text(build_path("test-plugins/wrong_answers.so")); }

void check_is_cut_short(const TemporaryFolder& folder, const std::string& content) {
  CAPTURE(content.size());
  Config config;
  config.plugin_files = {folder.write("cut.so", content)};
  CHECK_THROWS_WITH(Runtime(config), contains("cut.so: is cut short"));
}

TEST_CASE("a plugin that is cut short at any length is refused") {
  const TemporaryFolder folder;
  std::string content = whole_plugin();
  for (std::size_t length = 0; length < content.size(); length += length / 4 + 1)
    check_is_cut_short(folder, content.substr(0, length));
  check_is_cut_short(folder, content.substr(0, content.size() - 1));

  const std::size_t third = content.size() / 3;
  check_is_cut_short(folder, content.substr(0, third) + std::string(content.size() - third, '\0'));

  constexpr std::size_t kSectionHeadersField = 40;
  content.replace(kSectionHeadersField, 8, 8, '\0');
  check_is_cut_short(folder, content.substr(0, 5000));
}

TEST_CASE("tandem: a plugin that is cut short is named, and the others load") {
  const TemporaryFolder folder;
  const std::string content = whole_plugin();
  const std::string cut = folder.write("plugins/cut.so", content.substr(0, content.size() / 3));
  const bool isolated = emulator().empty() && GENERATE(false, true);
  const std::string config =
      folder.write("tandem.toml", std::string("version = 1\nplugin_folders = ['plugins']\n") +
                                      (isolated ? "plugins.reference.isolate = true" : ""));

  const Outcome listed = tandem_ok({"devices", "--config", config, "--json"});
  CHECK(listed.text("/refused/0/file") == cut);
  CHECK_THAT(listed.text("/refused/0/reason"), contains("is cut short"));
  CHECK_THAT(tandem_ok({"plan", "lenet5", "--config", config, "--goal=listed"}).err,
             contains(cut + ": is cut short"));
  CHECK_THAT(tandem_error({"devices", "--config", config, "--plugin", cut}),
             contains(cut + ": is cut short"));
  CHECK_THAT(run_program("tandem", {"check-plugin", cut}).out, contains("is cut short"));
}

}  // namespace
}  // namespace tandem::test
