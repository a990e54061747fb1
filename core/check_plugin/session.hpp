// The plugin under test beside the reference, inside the child process.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tandem/check_plugin.hpp>

#include "backends/device.hpp"
#include "check_plugin/trial.hpp"

namespace tandem::check {

/// Thrown to end a check that neither passes nor fails.
struct Excused {
  Outcome outcome;
  std::string reason;
};

inline void skip_unless(bool applies, const std::string& reason) {
  if (!applies) throw Excused{Outcome::kSkipped, reason};
}

class Session {
 public:
  /// `announce` hears of each step, so that a crash or hang can be placed.
  Session(const Settings& settings, std::function<void(std::string_view)> announce);

  const Settings& settings() const { return settings_; }
  const TandemPluginApi& api() const { return api_; }
  backends::Device& device() const { return *device_; }
  backends::ThreadPool& threads() const { return *threads_; }
  void step(std::string_view activity) const { announce_(activity); }

  /// Creates the plugin once more.
  std::shared_ptr<backends::Device> start_device(
      const std::map<std::string, std::string>& options) const;

  /// Throws Excused if the device lacks the layout.
  Trial make_trial(const Case& source, Variation variation) const;
  Sample sample(const Trial& trial, std::uint32_t round) const;
  /// Round 0, kept for the next variation of the same case.
  const Sample& shared_sample(const Trial& trial);

  /// The first edge case that the plugin claims and `suits` accepts, with whole graphs first.
  std::optional<Trial> find_claimed(const std::function<bool(const Case&)>& suits) const;
  /// The same for any case, or else a recorded one. Throws Excused if there is none.
  Trial probe() const;

 private:
  const Settings& settings_;
  std::function<void(std::string_view)> announce_;
  std::shared_ptr<backends::ThreadPool> threads_;
  std::shared_ptr<backends::Device> reference_;
  TandemPluginApi api_{};
  std::shared_ptr<backends::Device> device_;
  const Case* sampled_case_ = nullptr;
  Sample shared_sample_;
};

}  // namespace tandem::check
