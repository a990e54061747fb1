#include "apps/program.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "support/catch.hpp"
#include "support/paths.hpp"

namespace tandem::test {
namespace {

std::string shell_word(const std::string& text) {
  std::string word = " '";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

nlohmann::json value_at(const std::string& document, const std::string& pointer) {
  return nlohmann::json::parse(document).at(nlohmann::json::json_pointer(pointer));
}

}  // namespace

std::string Outcome::text(const std::string& pointer) const {
  const nlohmann::json value = value_at(out, pointer);
  return value.is_string() ? value.get<std::string>() : value.dump();
}

double Outcome::number(const std::string& pointer) const {
  return value_at(out, pointer).get<double>();
}

std::size_t Outcome::count(const std::string& pointer) const {
  return value_at(out, pointer).size();
}

Outcome run_program(const std::string& name, const Words& arguments, const Words& environment) {
  const TemporaryFolder folder;
  std::string command = "cd" + shell_word(folder.path()) + " && env";
  for (const std::string& word : environment) command += shell_word(word);
  command += " " + emulator() + shell_word(build_path("bin/" + name));
  for (const std::string& word : arguments) command += shell_word(word);
  const int status = std::system((command + " >out 2>err").c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          read_text(folder / "out"), read_text(folder / "err")};
}

Outcome tandem_ok(const Words& arguments) {
  Outcome outcome = run_program("tandem", arguments);
  CAPTURE(arguments, outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome;
}

std::string tandem_error(const Words& arguments) {
  const Outcome outcome = run_program("tandem", arguments);
  CAPTURE(arguments, outcome.err);
  CHECK(outcome.status >= 1);
  CHECK(outcome.status <= 125);
  const std::size_t start = outcome.err.find("tandem: error: ");
  REQUIRE(start != std::string::npos);
  CHECK(start == outcome.err.rfind("tandem: error: "));
  return outcome.err.substr(start);
}

}  // namespace tandem::test
