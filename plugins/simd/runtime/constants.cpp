#include "simd/runtime/constants.hpp"

#include "simd/runtime/memory.hpp"

namespace tandem::simd {
namespace {

std::string key_of(const Recipe& recipe) {
  return std::to_string(recipe.source.constant_id()) + " " + recipe.packing.format;
}

std::vector<size_t> constants_in_use(const Schedule& schedule) {
  std::vector<bool> seen(schedule.buffers.size());
  std::vector<size_t> buffers;
  for (const Phase& phase : schedule.phases) {
    for (const Place place : phase.reads) {
      if (schedule.is_constant(place) && !seen[place.buffer]) buffers.push_back(place.buffer);
      seen[place.buffer] = true;
    }
  }
  return buffers;
}

void follow(const Recipe& recipe, float* destination, sdk::Host host) {
  if (!recipe.packing.pack) return recipe.source.read_into(destination);
  // Ordinary pages: a virtual machine may take long to find huge ones, and this is read only once.
  const auto source =
      std::make_unique_for_overwrite<float[]>(divide_up(recipe.source.bytes(), sizeof(float)));
  recipe.source.read_into(source.get());
  host.parallel_for(recipe.packing.parts, [&](size_t part) {
    recipe.packing.pack(source.get() + recipe.offset, destination, part);
  });
}

}  // namespace

void ConstantStore::load(Schedule& schedule, sdk::Host host) {
  struct Job {
    const Recipe* recipe;
    size_t offset;
  };
  const std::vector<size_t> wanted = constants_in_use(schedule);
  std::vector<Job> jobs;
  std::map<std::string, size_t> offsets;
  size_t floats = 0;

  std::unique_lock lock(mutex_);
  // Only when the table has doubled, or a model of many partitions would load in quadratic time.
  if (loaded_.size() > 2 * size_after_sweep_) {
    std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = loaded_.size();
  }
  for (const size_t index : wanted) {
    Buffer& buffer = schedule.buffers[index];
    const Recipe& recipe = *schedule.recipes[index];
    if (const auto entry = loaded_.find(key_of(recipe)); entry != loaded_.end()) {
      buffer.data = entry->second.lock();
    }
    if (buffer.data || !offsets.emplace(key_of(recipe), floats).second) continue;
    jobs.push_back({&recipe, floats});
    floats += round_up(buffer.floats, kCacheLineFloats);
  }
  // The host may run other work on this thread inside parallel_for, so no lock is held there.
  lock.unlock();

  // One block in the order of use: it gets huge pages, and a prefetch that runs off the end of one
  // layer's weights brings in the next one's.
  const std::shared_ptr<float> block = allocate_floats(floats);
  host.parallel_for(jobs.size(),
                    [&](size_t i) { follow(*jobs[i].recipe, block.get() + jobs[i].offset, host); });

  lock.lock();
  for (const size_t index : wanted) {
    Buffer& buffer = schedule.buffers[index];
    if (buffer.data) continue;
    const std::string key = key_of(*schedule.recipes[index]);
    buffer.data = {block, block.get() + offsets[key]};
    loaded_[key] = buffer.data;
  }
  schedule.recipes.clear();
}

}  // namespace tandem::simd
