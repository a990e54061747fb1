#include <tandem/runtime.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "fixed_model.hpp"
#include "io/messages.hpp"
#include "io/validation.hpp"
#include "options.hpp"

namespace tandem::app {
namespace {

namespace fs = std::filesystem;

struct ValidateOptions : CommonOptions {
  ModelRequest model;
  std::string list;
  std::optional<fs::path> folder;
  std::int64_t class_offset = 0;
  PictureOptions pictures;
};

void report(const io::Accuracy& accuracy, bool json) {
  const auto share = [&](std::size_t count) { return 1.0 * count / accuracy.scored; };
  if (json) {
    const std::vector<std::string> files(accuracy.unreadable.begin(), accuracy.unreadable.end());
    return print_json({{"top1", share(accuracy.top1)},
                       {"top5", share(accuracy.top5)},
                       {"top1_correct", accuracy.top1},
                       {"top5_correct", accuracy.top5},
                       {"scored", accuracy.scored},
                       {"unreadable", files.size()},
                       {"unreadable_files", files}});
  }
  for (const auto& [rank, count] : {std::pair{1, accuracy.top1}, std::pair{5, accuracy.top5}})
    fmt::print("Top-{} accuracy: {:.2f}% ({} of {})\n", rank, 100 * share(count), count,
               accuracy.scored);
  if (!accuracy.unreadable.empty())
    fmt::print("Unreadable, and not scored: {}\n", counted(accuracy.unreadable.size(), "picture"));
}

void validate(const ValidateOptions& options) {
  const Config config = options.runtime.apply_for_many();
  const Runtime runtime(config);
  std::vector<io::Sample> samples =
      io::load_samples(options.list, options.folder.value_or(fs::path(options.list).parent_path()));
  for (io::Sample& sample : samples)
    if (__builtin_add_overflow(sample.expected, options.class_offset, &sample.expected))
      fail("--class-offset {} is out of range", options.class_offset);
  const ModelSource source = open_fixed_model(options.model, config);
  const Model model = runtime.load(source.network);

  const auto measure = [&] {
    ProgressBar bar(samples.size());
    return io::measure_accuracy(model, samples, options.pictures.over(source),
                                [&](std::size_t done) {
                                  if (!options.runtime.quiet) bar.update(done);
                                });
  };
  report(measure(), options.json);
}

}  // namespace

void add_validate_command(Command& program) {
  Command command =
      program.subcommand("validate", "Measure top-1 and top-5 accuracy over labelled pictures");
  const auto options = std::make_shared<ValidateOptions>();
  declare_model(command, options->model);
  command.argument("LIST", options->list, "Lines of 'picture class', with classes from 0");
  command.option("--picture-dir", "DIR", options->folder,
                 "Where the pictures are (the list's folder)");
  command.option("--class-offset", "N", options->class_offset,
                 "Add this to the list's classes: 1 if only the model has a background class");
  options->pictures.declare(command);
  options->declare(command);
  command.action([options] { validate(*options); });
}

}  // namespace tandem::app
