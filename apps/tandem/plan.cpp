#include <tandem/runtime.hpp>

#include "base/fail.hpp"
#include "commands.hpp"
#include "common/terminal.hpp"
#include "options.hpp"
#include "reports.hpp"

namespace tandem::app {
namespace {

struct PlanOptions : CommonOptions {
  ModelRequest model;
};

void print_layers(const Plan& plan) {
  std::vector<Row> rows{{"Name", "Operator", "Device", "Partition", "Why"}};
  for (const Plan::Layer& layer : plan.layers) {
    std::vector<std::string> notes{layer.reason};
    if (!layer.merged.empty()) notes.push_back("also named " + join(layer.merged));
    for (const std::string& warning : layer.warnings) notes.push_back("warning: " + warning);
    rows.push_back(
        {layer.name, layer.op, layer.device, std::to_string(layer.partition), join(notes, "; ")});
  }
  fmt::print("Layers\n");
  print_table("<<<><", rows);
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

void show_plan(const PlanOptions& options) {
  const Runtime runtime(options.runtime.apply());
  const Plan plan = runtime.plan(open_model(options.model).network);
  if (options.json) return print_json(plan_json(plan));
  print_layers(plan);
  print_partitions(plan);
  print_transfers(plan);
  fmt::print("\n{}; {}; {}\n", placement_summary(plan),
             counted(plan.partitions.size(), "partition"),
             counted(plan.transfers.size(), "transfer"));
}

}  // namespace

void add_plan_command(Command& program) {
  Command command = program.subcommand("plan", "Show where each layer runs, and why");
  const auto options = std::make_shared<PlanOptions>();
  declare_model(command, options->model);
  options->declare(command);
  command.action([options] { show_plan(*options); });
}

}  // namespace tandem::app
