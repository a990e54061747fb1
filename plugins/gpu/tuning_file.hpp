// The tuner's choices, and the text file that keeps them.
#pragma once

#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem::gpu {

enum class Effort { kOff, kRapid, kNormal, kExhaustive };

std::optional<Effort> effort_named(std::string_view name);

struct Choice {
  std::string name;
  Effort effort = Effort::kOff;  ///< With which it was found.
};

class TuningFile {
 public:
  /// An empty path keeps choices in memory alone. Throws if the file exists and cannot be read as
  /// a tuning file of this version.
  explicit TuningFile(std::string path);

  const std::string& path() const { return path_; }
  bool empty() const { return choices_.empty(); }
  const Choice* find(const std::string& device, const std::string& problem) const;
  std::vector<std::string> problems_of(const std::string& device) const;
  void record(const std::string& device, const std::string& problem, Choice choice);
  /// Replaces the file in one step, keeping what other processes have added to it.
  void save();
  /// As a file has them. Choices that it has already stay.
  std::string text() const;
  void add_from(std::istream& stream);

 private:
  void add_from_file();

  std::string path_;
  std::map<std::string, Choice> choices_;
  bool changed_ = false;
};

}  // namespace tandem::gpu
