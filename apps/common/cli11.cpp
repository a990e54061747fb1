// The part of command_line.hpp that needs CLI11.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdio>

#include "common/command_line.hpp"
#include "common/interruption.hpp"
#include "io/messages.hpp"

namespace tandem::app {
namespace {

/// CLI11 says only that a mistaken first word "was not expected".
std::string explain_first_word(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (names.empty() || std::ranges::find(names, word) != names.end()) return {};
  return fmt::format("'{}' is not a command{}; the commands are {}", word,
                     word.starts_with('-') ? ", and options come after one" : "", join(names));
}

/// In the order that CLI11 wants. It would give `--name=` the next word as its value.
std::vector<std::string> reversed_words(int argc, const char* const* argv) {
  std::vector<std::string> words;
  for (int index = argc - 1; index > 0; --index) {
    std::string word = argv[index];
    if (word.starts_with("--") && word.find('=') == word.size() - 1) {
      words.emplace_back();
      word.pop_back();
    }
    words.push_back(std::move(word));
  }
  return words;
}

/// The library's messages name its arguments, and a user here knows them as flags.
std::string in_terms_of_flags(std::string message) {
  for (const auto& [argument, flag] :
       {std::pair<std::string_view, const char*>{"`shapes`", "--shape"},
        {"`dimensions`", "--dim"},
        {"`inputs`", "--inputs"},
        {"`outputs`", "--outputs"},
        {"`tolerance`", "--tolerance"},
        {"`values`", "a .npy file"}}) {
    for (std::size_t at = 0; (at = message.find(argument, at)) != std::string::npos;)
      message.replace(at, argument.size(), flag);
  }
  return message;
}

}  // namespace

Command Command::subcommand(const std::string& name, const std::string& help) {
  app_->require_subcommand(0, 1);
  return Command(*app_->add_subcommand(name, help));
}

void Command::action(std::function<void()> body) {
  const CLI::App* program = app_->get_parent() != nullptr ? app_->get_parent() : app_;
  forking_action([program, body = std::move(body)] {
    end_cleanly_when_interrupted(program->get_name());
    body();
  });
}

void Command::forking_action(std::function<void()> body) {
  app_->callback([app = app_, body = std::move(body)] {
    if (app->get_subcommands().empty()) body();
  });
}

void Command::ignore_case() { app_->option_defaults()->ignore_case(); }

void Command::heading(const std::string& title) { app_->option_defaults()->group(title); }

void Command::flag(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag(names, target, help);
}

void Command::handled_option(const std::string& name, const std::string& value_name,
                             Handler handler, const std::string& help) {
  const CLI::callback_t take_all = [name, handler = std::move(handler)](const auto& values) {
    try {
      for (const std::string& value : values) handler(value);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
    return true;
  };
  app_->add_option(name, take_all, help)->type_name(value_name)->take_all();
}

void Command::argument(const std::string& name, std::string& target, const std::string& help) {
  app_->add_option(name, target, help)->type_name("")->required();
}

void Command::arguments(const std::string& name, std::vector<std::string>& target,
                        const std::string& help) {
  app_->add_option(name, target, help)->type_name("");
}

void refuse_command_line(const std::string& mistake) { throw CLI::ValidationError(mistake); }

int run_program(const std::string& name, const std::string& description, int argc,
                const char* const* argv, const std::function<void(Command&)>& declare) {
  const auto report = [&](const std::string& message, int status) {
    std::fflush(stdout);
    std::fprintf(stderr, "%s: error: %s\n", name.c_str(), message.c_str());
    return status;
  };
  CLI::App app(description, name);
  try {
    app.get_formatter()->column_width(34);
    app.set_version_flag("--version", name + " " TANDEM_VERSION, "Print the version and exit");
    Command program(app);
    declare(program);
    app.parse(reversed_words(argc, argv));
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      fail("cannot write to standard output");
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    if (const std::string mistake = argc > 1 ? explain_first_word(app, argv[1]) : "";
        !mistake.empty())
      return report(mistake, 2);
    const auto chosen = app.get_subcommands();
    const std::string command = chosen.empty() ? name : name + " " + chosen.front()->get_name();
    return report(fmt::format("{} (see '{} --help')", error.what(), command), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(in_terms_of_flags(error.what()), 1);
  }
}

}  // namespace tandem::app
