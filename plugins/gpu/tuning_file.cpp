#include "gpu/tuning_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <tandem/sdk/failure.hpp>
#include <utility>
#include <vector>

namespace tandem::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "tandem-tuning 1";
constexpr std::array<std::string_view, 4> kEfforts{"off", "rapid", "normal", "exhaustive"};

[[noreturn]] void reject(const std::string& path, const std::string& cause) {
  throw sdk::Failure(TANDEM_INVALID_ARGUMENT, "tuning file '" + path + "': " + cause);
}

/// Without the byte-order mark, carriage return and trailing blanks that an editor may add.
std::string_view tidy(std::string_view line) {
  if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

std::vector<std::string> split_at_tabs(std::string_view line) {
  std::vector<std::string> fields(1);
  for (const char character : line) {
    if (character == '\t') {
      fields.emplace_back();
    } else {
      fields.back() += character;
    }
  }
  return fields;
}

/// Or a power cut after the rename could leave an empty file.
bool reaches_disk(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool done = fdatasync(descriptor) == 0;
  close(descriptor);
  return done;
}

std::string key_of(std::string device, const std::string& problem) {
  std::ranges::replace_if(device, [](unsigned char character) { return character < ' '; }, ' ');
  return device + '\t' + problem;
}

}  // namespace

std::optional<Effort> effort_named(std::string_view name) {
  const auto* found = std::ranges::find(kEfforts, name);
  if (found == kEfforts.end()) return std::nullopt;
  return static_cast<Effort>(found - kEfforts.begin());
}

TuningFile::TuningFile(std::string path) : path_(std::move(path)) { add_from_file(); }

const Choice* TuningFile::find(const std::string& device, const std::string& problem) const {
  const auto found = choices_.find(key_of(device, problem));
  return found == choices_.end() ? nullptr : &found->second;
}

std::vector<std::string> TuningFile::problems_of(const std::string& device) const {
  const std::string prefix = key_of(device, "");
  std::vector<std::string> problems;
  for (const auto& [key, choice] : choices_) {
    if (key.starts_with(prefix)) problems.push_back(key.substr(prefix.size()));
  }
  return problems;
}

void TuningFile::record(const std::string& device, const std::string& problem, Choice choice) {
  choices_[key_of(device, problem)] = std::move(choice);
  changed_ = true;
}

void TuningFile::add_from_file() {
  std::error_code error;
  if (path_.empty() || !fs::exists(path_, error)) return;
  std::ifstream stream(path_);
  if (!stream || fs::is_directory(path_, error)) reject(path_, "it cannot be read");
  add_from(stream);
}

void TuningFile::add_from(std::istream& stream) {
  std::string text;
  for (int number = 1; std::getline(stream, text); ++number) {
    const std::string_view line = tidy(text);
    if (number == 1 && line != kHeading) {
      reject(path_, "its first line is not '" + std::string(kHeading) +
                        "', so another program or version wrote it; remove it and tune again");
    }
    if (number == 1 || line.empty()) continue;
    const std::vector<std::string> fields = split_at_tabs(line);
    if (fields.size() != 4 || !effort_named(fields[3])) {
      reject(path_, "line " + std::to_string(number) +
                        " is not a device, a problem, a choice and an effort, parted by tabs");
    }
    choices_.insert({key_of(fields[0], fields[1]), {fields[2], *effort_named(fields[3])}});
  }
}

std::string TuningFile::text() const {
  std::string lines = std::string(kHeading) + '\n';
  for (const auto& [key, choice] : choices_) {
    lines.append(key).append("\t").append(choice.name).append("\t");
    lines.append(kEfforts[static_cast<int>(choice.effort)]).append("\n");
  }
  return lines;
}

void TuningFile::save() {
  if (path_.empty() || !changed_) return;
  add_from_file();
  const std::string draft = path_ + '.' + std::to_string(getpid()) + '.' +
                            std::to_string(reinterpret_cast<std::uintptr_t>(this));
  std::ofstream stream(draft);
  stream << text();
  stream.close();
  std::error_code error;
  const bool is_stored = stream && reaches_disk(draft);
  if (is_stored) fs::rename(draft, path_, error);
  if (!is_stored || error) {
    fs::remove(draft, error);
    reject(path_, "it cannot be written");
  }
  changed_ = false;
}

}  // namespace tandem::gpu
