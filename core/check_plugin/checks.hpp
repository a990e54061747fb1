// The named checks that make up the suite.
#pragma once

#include <functional>
#include <string>
#include <tandem/check_plugin.hpp>
#include <vector>

namespace tandem::check {

class Session;

struct Check {
  std::string name;
  std::string group;
  std::string hint;
  /// Fails by throwing an Error. May throw Excused.
  std::function<Timing(Session&)> body;
  /// If so, the check passes only when the process then exits cleanly.
  bool ends_process = false;
};

using Checks = std::vector<Check>;

/// edges/OPERATOR/... and layers/OPERATOR/...
void add_operator_checks(Checks& checks);

/// recorded/FOLDER/test_data_set_N, for the vendor's own cases under `root`.
void add_recorded_checks(Checks& checks, const std::filesystem::path& root);

/// shapes/OPERATOR, and contract/shapes/...
void add_shape_checks(Checks& checks);

/// contract/TOPIC/..., the promises that plugin.h makes beside right values.
void add_abi_checks(Checks& checks);
void add_queue_checks(Checks& checks);
void add_memory_checks(Checks& checks);
/// These go last, as the last of them ends the process.
void add_lifetime_checks(Checks& checks);

inline Check contract(const std::string& topic, const std::string& name,
                      std::function<void(Session&)> body) {
  return {"contract/" + topic + "/" + name, topic, "", [run = std::move(body)](Session& session) {
            run(session);
            return Timing{};
          }};
}

}  // namespace tandem::check
