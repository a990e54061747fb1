#include <sys/resource.h>

#include <algorithm>
#include <deque>
#include <fstream>
#include <future>
#include <tandem/profile.hpp>
#include <tandem/runtime.hpp>

#include "commands.hpp"
#include "common/reports.hpp"
#include "common/terminal.hpp"
#include "common/timed_runs.hpp"
#include "drawings.hpp"
#include "fixed_model.hpp"
#include "io/messages.hpp"
#include "options.hpp"
#include "tensor_files.hpp"

namespace tandem::app {
namespace {

constexpr double kDefaultSeconds = 2;
constexpr double kDefaultWarmupSeconds = 0.25;
constexpr unsigned kMostProfiledRuns = 50;

struct BenchOptions : CommonOptions {
  ModelRequest model;
  std::vector<std::string> inputs;
  std::optional<std::filesystem::path> output_folder;
  std::optional<unsigned> runs;
  std::optional<double> seconds;
  std::optional<unsigned> warmup;
  bool profile = false;
  std::optional<std::filesystem::path> trace_file;
  PictureOptions pictures;
};

struct Measurement {
  double load_ms = 0;
  double first_run_ms = 0;
  std::vector<double> run_ms;
  double throughput_per_s = 0;
  double peak_rss_mib = 0;
  std::vector<StepProfile> steps;
};

double peak_rss_mib() {
  // getrusage also counts what the process held before its exec, which for a child of a large
  // script is that script's memory. It serves only where the kernel gives no better figure.
  std::ifstream status("/proc/self/status");
  double kib = 0;
  for (std::string word; status >> word;)
    if (word == "VmHWM:" && status >> kib) return kib / 1024;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// Requests a second, with as many in flight as the model takes.
double time_stream(const Model& model, const std::vector<Tensor>& inputs,
                   std::optional<unsigned> runs, std::optional<double> seconds) {
  std::deque<std::future<std::vector<Tensor>>> unread;
  const auto submit = [&] {
    unread.push_back(model.submit(inputs));
    for (; unread.front().wait_for(std::chrono::seconds(0)) == std::future_status::ready &&
           unread.size() > 1;
         unread.pop_front())
      unread.front().get();
  };
  // Once the model is full, each submit returns as one request ends.
  for (std::size_t i = 0; i < 2 * model.max_in_flight(); ++i) submit();
  const Stopwatch running;
  const std::size_t finished = time_runs(submit, runs, seconds).size();
  const double rate = 1000 * static_cast<double>(finished) / running.milliseconds();
  for (auto& outputs : unread) outputs.get();
  return rate;
}

/// A few requests one after another or, for throughput, from several threads at once.
std::vector<std::vector<StepProfile>> trace_requests(const Model& model,
                                                     const std::vector<Tensor>& inputs, Goal goal) {
  constexpr std::size_t kRequestsEach = 3;
  const std::size_t replicas = model.plan().replicas.size() + 1;
  const std::size_t threads =
      goal == Goal::kThroughput ? std::max(model.max_in_flight() / 2, replicas) : 1;
  std::vector<std::vector<StepProfile>> requests(threads * kRequestsEach);
  std::vector<std::future<void>> tracing(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) {
    tracing[thread] =
        std::async(std::launch::async, [&, thread, outputs = model.run(inputs)]() mutable {
          for (std::size_t request = thread; request < requests.size(); request += threads)
            requests[request] = profile(model, inputs, outputs, thread % replicas);
        });
  }
  for (auto& thread : tracing) thread.get();
  return requests;
}

/// Each step with its median time.
std::vector<StepProfile> profile_steps(const Model& model, std::span<const Tensor> inputs,
                                       std::span<Tensor> outputs, std::size_t runs) {
  std::vector<StepProfile> steps;
  std::vector<std::vector<double>> times;
  for (std::size_t run = 0; run < runs; ++run) {
    steps = profile(model, inputs, outputs);
    times.resize(steps.size());
    for (std::size_t step = 0; step < steps.size(); ++step)
      times[step].push_back(steps[step].nanoseconds);
  }
  for (std::size_t step = 0; step < steps.size(); ++step)
    steps[step].nanoseconds = quantile(times[step], 0.5);
  return steps;
}

double gflops(const StepProfile& step) {
  return step.nanoseconds > 0 ? step.work / step.nanoseconds : 0;
}

void print_steps(const std::vector<StepProfile>& steps) {
  double total = 0;
  for (const StepProfile& step : steps) total += step.nanoseconds;
  std::vector<Row> rows{{"ms", "Share", "GFLOP/s", "Device", "Method", "Layers"}};
  for (const StepProfile& step : steps) {
    constexpr std::size_t kMostNames = 4;
    const std::string layers =
        step.layers.size() <= kMostNames
            ? join(step.layers)
            : fmt::format("{} and {} more", step.layers.front(), step.layers.size() - 1);
    rows.push_back({fmt::format("{:.3f}", step.nanoseconds / 1e6),
                    fmt::format("{:.1f}%", total > 0 ? 100 * step.nanoseconds / total : 0),
                    gflops(step) > 0 ? fmt::format("{:.1f}", gflops(step)) : "", step.device,
                    step.method, layers});
  }
  rows.push_back({fmt::format("{:.3f}", total / 1e6), "", "", "", "", "all steps"});
  print_table(">>><<<", rows);
  fmt::print("\n");
}

void print_measurement(const Measurement& measured, const Plan& plan, unsigned threads) {
  if (!measured.steps.empty()) print_steps(measured.steps);
  fmt::print("{}; {}; {}\n", placement_summary(plan), counted(threads, "thread"),
             counted(measured.run_ms.size(), "run"));
  const auto time = [](const char* name, double ms) {
    return Row{name, fmt::format("{:.3f}", ms), "ms"};
  };
  print_table("<><", {time("Median", quantile(measured.run_ms, 0.5)),
                      time("99th percentile", quantile(measured.run_ms, 0.99)),
                      time("Fastest", std::ranges::min(measured.run_ms)),
                      {"Throughput", fmt::format("{:.1f}", measured.throughput_per_s), "runs/s"},
                      time("Load", measured.load_ms),
                      time("First run", measured.first_run_ms),
                      {"Peak memory", fmt::format("{:.1f}", measured.peak_rss_mib), "MiB"}});
}

Json::Object measurement_json(const Measurement& measured, const Plan& plan, unsigned threads) {
  Json::Object report{{"median_ms", quantile(measured.run_ms, 0.5)},
                      {"p99_ms", quantile(measured.run_ms, 0.99)},
                      {"min_ms", std::ranges::min(measured.run_ms)},
                      {"throughput_per_s", measured.throughput_per_s},
                      {"load_ms", measured.load_ms},
                      {"first_run_ms", measured.first_run_ms},
                      {"peak_rss_mib", measured.peak_rss_mib},
                      {"runs", measured.run_ms.size()},
                      {"threads", threads},
                      {"placement", placement_json(plan)},
                      {"candidates", candidates_json(plan)}};
  Json::Array steps;
  for (const StepProfile& step : measured.steps)
    steps.emplace_back(Json::Object{{"layers", step.layers},
                                    {"device", step.device},
                                    {"method", step.method},
                                    {"median_ms", step.nanoseconds / 1e6},
                                    {"gflop_per_s", gflops(step)}});
  if (!steps.empty()) report.emplace_back("profile", steps);
  return report;
}

void bench(const BenchOptions& options) {
  if (options.runs == 0u) fail("--runs must be 1 or more");
  if (options.seconds && *options.seconds <= 0) fail("--seconds must be above 0");

  Measurement measured;
  const Stopwatch loading;
  const Config config = options.runtime.apply();
  const Runtime runtime(config);
  const ModelSource source = open_typical_model(options.model, config, options.inputs);
  const Model model = runtime.load(source.network);
  measured.load_ms = loading.milliseconds();

  std::vector<Tensor> inputs = model.create_inputs();
  // Where their sizes depend on data, each run makes its own.
  const bool reuses_outputs = !source.network.is_open();
  std::vector<Tensor> outputs = reuses_outputs ? model.create_outputs() : std::vector<Tensor>();
  for (std::size_t index = 0;
       const Tensor& content : read_or_invent_inputs(source, options.inputs, options.pictures))
    std::ranges::copy(content.bytes(), inputs[index++].bytes().begin());

  const auto run = [&] {
    if (reuses_outputs) return model.run(inputs, outputs);
    outputs = model.run(inputs);
  };
  const auto unless = [](bool given, double value) {
    return given ? std::nullopt : std::optional(value);
  };
  const std::vector<double> warmup_ms =
      time_runs(run, options.warmup, unless(options.warmup.has_value(), kDefaultWarmupSeconds));
  const Stopwatch running;
  const auto seconds =
      options.seconds ? options.seconds : unless(options.runs.has_value(), kDefaultSeconds);
  measured.run_ms = time_runs(run, options.runs, seconds);
  measured.throughput_per_s = config.goal == Goal::kThroughput
                                  ? time_stream(model, inputs, options.runs, seconds)
                                  : 1000.0 * measured.run_ms.size() / running.milliseconds();
  measured.first_run_ms = (warmup_ms.empty() ? measured.run_ms : warmup_ms).front();
  measured.peak_rss_mib = peak_rss_mib();

  if (options.output_folder) write_outputs(*options.output_folder, outputs);
  if (options.profile)
    measured.steps = profile_steps(
        model, inputs, outputs, std::min<std::size_t>(measured.run_ms.size(), kMostProfiledRuns));

  if (options.trace_file)
    write_trace(*options.trace_file, trace_requests(model, inputs, config.goal));

  const unsigned threads = runtime.thread_count();
  if (options.json)
    print_json(measurement_json(measured, model.plan(), threads));
  else
    print_measurement(measured, model.plan(), threads);
}

}  // namespace

void add_bench_command(Command& program) {
  Command command = program.subcommand("bench", "Time a model from host input to host output");
  const auto options = std::make_shared<BenchOptions>();
  declare_model(command, options->model);
  command.arguments("INPUT", options->inputs, "A file for each input; random numbers otherwise");
  command.option("--runs", "N", options->runs, "Stop after this many timed runs");
  command.option("--seconds", "S", options->seconds, "Stop after this long (2 without --runs)");
  command.option("--warmup", "N", options->warmup,
                 "Runs before timing starts (as many as fill 0.25 s)");
  command.flag("--profile", options->profile, "Also time each step");
  command.option("--trace", "FILE.json", options->trace_file, "Also write a timeline for Perfetto");
  command.option("--output-dir", "DIR", options->output_folder,
                 "Write the last run's output_0.npy, output_1.npy... here");
  options->pictures.declare(command);
  options->declare(command);
  command.action([options] { bench(*options); });
}

}  // namespace tandem::app
