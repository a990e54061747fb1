// Declaring and parsing command lines. CLI11 is slow to compile, so it stays behind this header.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace CLI {
class App;
}

namespace tandem::app {

/// These throw an Error that says what was expected. Numbers do not depend on the locale.
void parse_value(const std::string& text, std::string& target);
void parse_value(const std::string& text, std::filesystem::path& target);
void parse_value(const std::string& text, unsigned& target);
void parse_value(const std::string& text, std::int64_t& target);
void parse_value(const std::string& text, double& target);
template <class T>
void parse_value(const std::string& text, std::optional<T>& target) {
  parse_value(text, target.emplace());
}
template <class T>
void parse_value(const std::string& text, std::vector<T>& target) {
  parse_value(text, target.emplace_back());
}

/// The parts between separators, without the spaces around them.
std::vector<std::string> split(std::string_view text, char separator);

/// A program or one of its subcommands. Targets must live until the action has run.
class Command {
 public:
  using Handler = std::function<void(const std::string&)>;

  explicit Command(CLI::App& app) : app_(&app) {}

  Command subcommand(const std::string& name, const std::string& help);
  /// Runs after parsing. It fails by throwing.
  void action(std::function<void()> body);
  /// The same, without the thread that waits for Ctrl-C.
  void forking_action(std::function<void()> body);
  /// For the names of the options that are declared afterwards.
  void ignore_case();
  /// The title in --help of the options that are declared afterwards.
  void heading(const std::string& title);

  /// Also takes `--name=false`. With "--name,!--no-name", the second form clears it.
  void flag(const std::string& names, bool& target, const std::string& help);

  /// Takes `--name VALUE` and `--name=VALUE`, and calls `handler` for each time that it is given.
  void handled_option(const std::string& name, const std::string& value_name, Handler handler,
                      const std::string& help);
  /// A vector collects every value; any other target keeps the last.
  template <class T>
  void option(const std::string& name, const std::string& value_name, T& target,
              const std::string& help) {
    handled_option(
        name, value_name, [&target](const std::string& text) { parse_value(text, target); }, help);
  }
  /// The words ignore case.
  template <class T, class Value = T>
  void choice(const std::string& name, T& target,
              const std::vector<std::pair<std::string, Value>>& choices, const std::string& help) {
    std::vector<std::string> words;
    words.reserve(choices.size());
    for (const auto& entry : choices) words.push_back(entry.first);
    indexed_choice(
        name, words, [&target, choices](std::size_t index) { target = choices[index].second; },
        help);
  }

  /// Positional, in the order of declaration.
  void argument(const std::string& name, std::string& target, const std::string& help);
  /// Any number of further ones.
  void arguments(const std::string& name, std::vector<std::string>& target,
                 const std::string& help);

 private:
  void indexed_choice(const std::string& name, const std::vector<std::string>& words,
                      std::function<void(std::size_t)> take, const std::string& help);

  CLI::App* app_;
};

/// For an action that finds its arguments at odds. The exit status is then 2.
[[noreturn]] void refuse_command_line(const std::string& mistake);

/// Lets `declare` describe the program, parses the arguments (--help and --version too) and runs
/// the action. Returns the exit status: 0, 1 after a failure, or 2 for a wrong command line. Either
/// error is one message on standard error.
int run_program(const std::string& name, const std::string& description, int argc,
                const char* const* argv, const std::function<void(Command&)>& declare);

}  // namespace tandem::app
