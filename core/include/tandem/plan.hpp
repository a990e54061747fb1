// Where each layer of a model runs, and why.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <tandem/error.hpp>
#include <vector>

namespace tandem {

struct TANDEM_API Plan {
  /// What one eligible device makes of a layer.
  struct Offer {
    std::string device;
    std::string refusal;  ///< Empty if it takes the layer.
    double milliseconds = 0;
    bool is_measured = false;  ///< Or else the plugin's estimate.
  };

  struct Share {
    std::string device;
    double fraction = 0;

    bool operator==(const Share&) const = default;
  };

  /// How a layer is divided between devices.
  struct Sharing {
    std::string by;             ///< "rows", "channels" or "batch".
    std::vector<Share> shares;  ///< In the order of the parts. Empty if the layer is whole.
    /// How many rows of its result two devices may both compute, rather than meet to exchange them.
    std::size_t overlap = 0;

    bool operator==(const Sharing&) const = default;
  };

  struct Layer {
    std::string name;
    std::string op;
    std::string device;
    std::string reason;
    std::size_t partition = 0;
    /// Layers that were folded into this one, such as its batch norm.
    std::vector<std::string> merged;
    /// What was asked for and not done: a hint that was not followed, or a fall to `reference`.
    std::vector<std::string> warnings;
    std::vector<Offer> offers;
    /// The layers whose results it reads.
    std::vector<std::size_t> after{};
    /// If it is shared, `device` and `partition` are those of its largest share.
    Sharing sharing{};
  };

  /// Layers that one device runs as a unit.
  struct Partition {
    std::string device;
    std::vector<std::size_t> layers;
    /// The partitions whose results it reads. Others may run at the same time.
    std::vector<std::size_t> after;
  };

  /// One end is "host", the memory of the CPU devices and of the caller.
  struct Transfer {
    std::string value;
    std::string from;
    std::string to;
    std::size_t bytes = 0;
    /// "copy", or "map" where the device shares the host's memory.
    std::string method;
  };

  /// A way to run the model. For throughput, its times are those between finished requests.
  struct Candidate {
    std::string description;
    double predicted_ms = 0;
    std::optional<double> measured_ms;
  };

  /// A placement that is faster at the low end of the dimensions' ranges.
  struct SmallInputs {
    std::size_t max_elements = 0;      ///< It runs the requests with at most so many in all inputs.
    std::vector<std::string> devices;  ///< One for each layer.
  };

  /// What Config::max_error led to.
  struct Accuracy {
    /// One precision for a convolution or matrix product, and the layers that follow from it.
    struct Option {
      std::string layer;
      std::string precision;  ///< "f32", "f16", "bf16" or "int8"
      double milliseconds = 0;
      double error = 0;  ///< Of the outputs, with all else in float32.
      bool is_chosen = false;
    };

    double error = 0;  ///< Of the worst output, on the worst sample.
    double milliseconds = 0;
    double float32_milliseconds = 0;
    std::vector<Option> options;
  };

  /// Writes a file for Config::plan_file.
  void save(const std::filesystem::path& toml_file) const;

  std::vector<Layer> layers;
  std::vector<Partition> partitions;
  std::vector<Transfer> transfers;
  /// Further placements that take whole submitted requests in turn: a device for each layer.
  std::vector<std::vector<std::string>> replicas;
  /// The chosen one first, then those that it beat.
  std::vector<Candidate> candidates;
  std::optional<SmallInputs> small_inputs;
  std::optional<Accuracy> accuracy{};
};

}  // namespace tandem
