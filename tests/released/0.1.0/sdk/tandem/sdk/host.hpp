// What the host hands a backend when it creates it: services, and the user's options.
#pragma once

#include <tandem/plugin.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tandem/sdk/failure.hpp>
#include <vector>

namespace tandem::sdk {

/// A handle: copy it freely, and use it until the backend is destroyed.
class Host {
 public:
  explicit Host(const TandemHost& host) : host_(&host) {}

  const TandemHost& abi() const { return *host_; }

  void log(std::int32_t level, const std::string& message) const {
    host_->log(host_, level, message.c_str());
  }

  std::size_t thread_count() const { return host_->thread_count(host_); }

  /// Calls body(i) for each i below `count`, then rethrows the first exception.
  template <class Body>
  void parallel_for(std::size_t count, const Body& body) const {
    struct Loop {
      const Body& body;
      std::atomic_flag failed;
      std::exception_ptr first_failure;
    } loop{body, {}, {}};
    const auto call = [](void* context, std::uint64_t index) {
      auto& self = *static_cast<Loop*>(context);
      try {
        self.body(static_cast<std::size_t>(index));
      } catch (...) {
        if (!self.failed.test_and_set()) self.first_failure = std::current_exception();
      }
    };
    host_->parallel_for(host_, count, call, &loop);
    if (loop.first_failure) std::rethrow_exception(loop.first_failure);
  }

  std::optional<std::string> cache_load(std::string_view key) const {
    std::optional<std::string> entry;
    const auto receive = [](void* context, const void* data, std::uint64_t bytes) {
      static_cast<decltype(entry)*>(context)->emplace(static_cast<const char*>(data), bytes);
    };
    host_->cache_load(host_, key.data(), key.size(), receive, &entry);
    return entry;
  }

  void cache_store(std::string_view key, std::string_view data) const {
    host_->cache_store(host_, key.data(), key.size(), data.data(), data.size());
  }

 private:
  const TandemHost* host_;
};

/// Read every option in the backend's constructor: one that was not asked for is an error.
class Options {
 public:
  explicit Options(std::span<const TandemOption* const> given) : given_(given) {}

  std::optional<std::string> text(std::string_view name) {
    known_.emplace_back(name);
    for (const TandemOption* option : given_) {
      if (name == option->name) return option->value;
    }
    return std::nullopt;
  }

  /// One of `choices`; the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) {
    std::string value = text(name).value_or(std::string(*choices.begin()));
    if (std::ranges::find(choices, value) != choices.end()) return value;
    throw Failure(TANDEM_INVALID_ARGUMENT, "option '" + std::string(name) + "' is '" + value +
                                               "', but must be one of: " + join(choices));
  }

  bool flag(std::string_view name, bool fallback) {
    return (fallback ? choice(name, {"true", "false"}) : choice(name, {"false", "true"})) == "true";
  }

  void reject_unknown() const {
    for (const TandemOption* option : given_) {
      if (std::ranges::find(known_, option->name) != known_.end()) continue;
      throw Failure(TANDEM_INVALID_ARGUMENT,
                    "unknown option '" + std::string(option->name) + "'; " +
                        (known_.empty() ? "it has none" : "it has: " + join(known_)));
    }
  }

 private:
  template <class Names>
  static std::string join(const Names& names) {
    std::string list;
    for (const auto& name : names) list.append(list.empty() ? "" : ", ").append(name);
    return list;
  }

  std::span<const TandemOption* const> given_;
  std::vector<std::string> known_;
};

}  // namespace tandem::sdk
