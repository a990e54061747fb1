#include "execute/program.hpp"

#include <algorithm>

#include "backends/abi_open_shapes.hpp"
#include "backends/negotiation.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"

namespace tandem::execute {
namespace {

constexpr std::size_t kMostSpecialised = 8;

/// Empty if the device takes every layer.
std::string refusal_of(const backends::Device& device, const graph::Graph& part,
                       const backends::AbiGraph& abi) {
  const std::vector<backends::Answer> answers = device.query(abi);
  const auto declined = std::ranges::find(answers, false, &backends::Answer::supported);
  if (declined == answers.end()) return {};
  return fmt::format("{} refuses layer '{}' at this shape: {}", device.name(),
                     part.nodes[declined - answers.begin()].name, declined->reason);
}

}  // namespace

Program::Program(const graph::Graph& graph, const partition::Partitioning& schedule,
                 const partition::Partition& partition)
    : device_(partition.device) {
  const partition::Edge& edge = partition.edge;
  graph::Graph part = graph::extract(graph, partition.nodes, edge.inputs, edge.outputs);
  origins_ = backends::decompose_declined(*device_, part);
  const auto note_layouts = [&](const auto& values, const std::vector<graph::Port>& ports) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (schedule.crossings.at(values[i]).channels_last) channels_last_.push_back(ports[i].value);
    }
  };
  note_layouts(edge.inputs, part.inputs);
  note_layouts(edge.outputs, part.outputs);

  const backends::AbiGraph abi(part, channels_last_);
  const backends::AbiOpenShapes open(part);
  variables_ = open.variables();
  if (variables_.empty()) {
    general_ = device_->compile(abi);
    return;
  }
  first_key_ = variables_.sample();
  general_ = device_->compile_open(abi, open.abi(), why_one_shape_);
  if (!general_) {
    Specialised& first = *specialised_.emplace_back(std::make_shared<Specialised>());
    first.key = first_key_;
    first.program = device_->compile(abi);
  }
  part_ = std::move(part);
}

Program::SpecialisedPtr Program::find(const graph::Ints& key) {
  const std::lock_guard lock(looking_up_);
  const auto found = std::ranges::find(specialised_, key, &Specialised::key);
  if (found == specialised_.end()) return nullptr;
  specialised_.splice(specialised_.begin(), specialised_, found);
  return *found;
}

Program::SpecialisedPtr Program::specialise(const graph::Ints& key, const graph::Graph& resized) {
  // Runs on known shapes go on meanwhile.
  const std::lock_guard one_at_a_time(compiling_);
  if (SpecialisedPtr known = find(key)) return known;
  auto made = std::make_shared<Specialised>();
  made->key = key;
  const backends::AbiGraph abi(resized, channels_last_);
  made->refusal = refusal_of(*device_, resized, abi);
  try {
    if (made->refusal.empty()) made->program = device_->compile(abi);
  } catch (const backends::LateRefusal& late) {
    made->refusal = late.what();
  }

  SpecialisedPtr dropped;  // After the unlock.
  const std::lock_guard lock(looking_up_);
  specialised_.push_front(made);
  if (specialised_.size() > kMostSpecialised) {
    dropped = std::move(specialised_.back());
    specialised_.pop_back();
  }
  return made;
}

void Program::note_declined_shape(const std::string& reason) {
  auto* log = log_debug;
  std::call_once(declined_a_shape_, [&] { log = log_info; });
  log(fmt::format("{} is compiled again for a shape that its program declines: {}", device_->name(),
                  reason));
}

Instance::Instance(Program& program) : program_(program) {
  if (program.general_) {
    own_ = program.device_->instantiate(program.general_.get());
  } else if (Program::SpecialisedPtr first = program.find(program.first_key_)) {
    // Only a shape that was compiled later can be a refusal.
    if (!first->refusal.empty()) return;
    borrow(std::move(first));
  } else {
    return;
  }
  key_ = program.first_key_;
}

void Instance::resize(const graph::Sizes& sizes, const std::stop_token& stop) {
  next_key_.clear();
  for (const graph::Dim& variable : program_.variables_) next_key_.push_back(sizes[variable]);
  if (next_key_ == key_) return;
  key_.clear();
  give_back();

  if (Program::SpecialisedPtr known = program_.find(next_key_)) {
    borrow(std::move(known));
  } else {
    if (!abi_) copy_partition();
    for (const auto& [number, dim] : open_numbers_) *number = sizes[dim];
    std::string reason;
    if (!own_ || !program_.device_->reshape(own_.get(), *abi_, reason)) {
      if (own_) program_.note_declined_shape(reason);
      if (stop.stop_requested()) throw Cancelled();
      borrow(program_.specialise(next_key_, part_));
    }
  }
  key_.swap(next_key_);
}

void Instance::copy_partition() {
  part_ = program_.part_;
  open_numbers_.clear();
  graph::for_each_open_number(part_, [&](std::int64_t& number, const graph::Dim& dim) {
    open_numbers_.emplace_back(&number, dim);
  });
  abi_.emplace(part_, program_.channels_last_);
}

void Instance::attribute_to_layers(std::vector<backends::StepTime>& steps) const {
  for (backends::StepTime& step : steps) {
    const auto is_unknown = [&](std::uint32_t node) { return node >= program_.origins_.size(); };
    if (std::ranges::any_of(step.nodes, is_unknown) || !(step.nanoseconds >= 0))
      fail("{}: its profile has an unknown layer or no valid time", program_.device_->name());
    std::vector<std::uint32_t> layers;
    for (const std::uint32_t node : step.nodes) {
      const graph::NodeId layer = program_.origins_[node];
      if (std::ranges::count(layers, layer) == 0) layers.push_back(layer);
    }
    step.nodes = std::move(layers);
  }
}

void Instance::borrow(Program::SpecialisedPtr lender) {
  if (!lender->refusal.empty()) throw ShapeRefused(lender->refusal);
  lender_ = std::move(lender);
  if (const std::lock_guard lock(lender_->lending); !lender_->idle.empty()) {
    borrowed_ = std::move(lender_->idle.back());
    lender_->idle.pop_back();
  }
  if (!borrowed_) borrowed_ = program_.device_->instantiate(lender_->program.get());
}

void Instance::give_back() {
  if (borrowed_) {
    const std::lock_guard lock(lender_->lending);
    lender_->idle.push_back(std::move(borrowed_));
  }
  lender_.reset();
}

}  // namespace tandem::execute
