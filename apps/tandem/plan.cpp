#include <tandem/runtime.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "drawings.hpp"
#include "fixed_model.hpp"
#include "io/messages.hpp"
#include "options.hpp"

namespace tandem::app {
namespace {

struct PlanOptions : CommonOptions {
  ModelRequest model;
  std::vector<std::string> inputs;
  std::optional<std::filesystem::path> dot_file;
  std::optional<std::filesystem::path> saved_file;
};

std::string offer_text(const Plan::Offer& offer) {
  if (!offer.refusal.empty()) return "no";
  return fmt::format("{}{:.3f}", offer.is_measured ? "" : "~", offer.milliseconds);
}

void print_layers(const Plan& plan) {
  if (plan.layers.empty()) return;
  std::vector<Row> rows{{"Name", "Operator", "Device", "Partition"}};
  for (const Plan::Offer& offer : plan.layers[0].offers) rows[0].push_back(offer.device);
  rows[0].emplace_back("Why");
  for (const Plan::Layer& layer : plan.layers) {
    Row& row = rows.emplace_back(
        Row{layer.name, layer.op, device_text(layer), std::to_string(layer.partition)});
    std::vector<std::string> notes{layer.reason};
    for (const Plan::Offer& offer : layer.offers) {
      row.push_back(offer_text(offer));
      if (!offer.refusal.empty() && layer.reason.find(offer.refusal) == std::string::npos)
        notes.push_back(fmt::format("{} refuses: {}", offer.device, offer.refusal));
    }
    if (!layer.merged.empty()) notes.push_back("includes " + join(layer.merged));
    for (const std::string& warning : layer.warnings) notes.push_back("warning: " + warning);
    row.push_back(join(notes, "; "));
  }
  fmt::print("Layers, with their milliseconds on each device (~ marks an estimate)\n");
  print_table("<<<>" + std::string(plan.layers[0].offers.size(), '>') + '<', rows);
}

void print_candidates(const Plan& plan, Goal goal) {
  if (plan.candidates.empty()) return;
  std::vector<Row> rows{{"", "Predicted", "Measured", ""}};
  for (const Plan::Candidate& candidate : plan.candidates) {
    rows.push_back({candidate.description, fmt::format("{:.3f}", candidate.predicted_ms),
                    candidate.measured_ms ? fmt::format("{:.3f}", *candidate.measured_ms) : "-",
                    rows.size() == 1 ? "chosen" : ""});
  }
  fmt::print("\nMilliseconds {}\n", goal == Goal::kThroughput ? "between requests" : "a request");
  print_table("<>><", rows);
}

void print_partitions(const Plan& plan) {
  std::vector<Row> rows{{"Number", "Device", "Layers", "After"}};
  for (const Plan::Partition& partition : plan.partitions) {
    std::vector<std::string> after;
    after.reserve(partition.after.size());
    for (const std::size_t earlier : partition.after) after.push_back(std::to_string(earlier));
    rows.push_back({std::to_string(rows.size() - 1), partition.device,
                    std::to_string(partition.layers.size()), join(after)});
  }
  fmt::print("\nPartitions\n");
  print_table("><><", rows);
}

void print_transfers(const Plan& plan) {
  if (plan.transfers.empty()) return;
  std::vector<Row> rows{{"Value", "From", "To", "Bytes", "By"}};
  for (const Plan::Transfer& transfer : plan.transfers)
    rows.push_back({transfer.value, transfer.from, transfer.to, std::to_string(transfer.bytes),
                    transfer.method});
  fmt::print("\nTransfers\n");
  print_table("<<<><", rows);
}

void print_small_inputs(const Plan& plan) {
  if (!plan.small_inputs) return;
  Plan small;
  for (const std::string& device : plan.small_inputs->devices)
    small.layers.push_back({.device = device});
  fmt::print("\nFor inputs of up to {}: {}\n", counted(plan.small_inputs->max_elements, "element"),
             placement_summary(small));
}

void print_accuracy(const Plan& plan) {
  if (!plan.accuracy) return;
  std::vector<Row> rows{{"Name", "Precision", "Milliseconds", "Error", ""}};
  for (const Plan::Accuracy::Option& option : plan.accuracy->options) {
    rows.push_back({option.precision == "f32" ? option.layer : "", option.precision,
                    fmt::format("{:.3f}", option.milliseconds), fmt::format("{:.1e}", option.error),
                    option.is_chosen ? "chosen" : ""});
  }
  fmt::print("\nPrecisions, with the error that each alone gives the outputs\n");
  print_table("<<>><", rows);
  fmt::print("\nTogether: an error of {:.1e} in {:.3f} ms, against {:.3f} ms in f32\n",
             plan.accuracy->error, plan.accuracy->milliseconds,
             plan.accuracy->float32_milliseconds);
}

void show_plan(const PlanOptions& options) {
  const Config config = options.runtime.apply();
  const Runtime runtime(config);
  const Network network = options.inputs.empty()
                              ? open_model(with_dimensions_of(config, options.model)).network
                              : open_fixed_model(options.model, config, options.inputs).network;
  const Plan plan = runtime.plan(network);
  if (options.saved_file) plan.save(*options.saved_file);
  if (options.dot_file) write_dot(*options.dot_file, plan);
  if (options.json) return print_json(plan_json(plan));
  print_layers(plan);
  print_partitions(plan);
  print_transfers(plan);
  print_candidates(plan, config.goal);
  print_small_inputs(plan);
  print_accuracy(plan);
  fmt::print("\n{}; {}; {}\n", placement_summary(plan),
             counted(plan.partitions.size(), "partition"),
             counted(plan.transfers.size(), "transfer"));
}

}  // namespace

void add_plan_command(Command& program) {
  Command command = program.subcommand("plan", "Show where each layer runs, and why");
  const auto options = std::make_shared<PlanOptions>();
  declare_model(command, options->model);
  command.arguments("INPUT", options->inputs, "A file for each input, to plan for what run would");
  command.option("--save", "FILE.toml", options->saved_file,
                 "Write the plan, for --plan to follow");
  command.option("--dot", "FILE.dot", options->dot_file,
                 "Write the graph for Graphviz, coloured by device");
  options->declare(command);
  command.action([options] { show_plan(*options); });
}

}  // namespace tandem::app
