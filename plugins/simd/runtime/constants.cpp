#include "simd/runtime/constants.hpp"

#include "simd/runtime/memory.hpp"

namespace tandem::simd {
namespace {

std::string key_of(const sdk::Value& constant, std::string_view format) {
  return std::to_string(constant.constant_id()).append(" ").append(format);
}

std::string key_of(const Recipe& recipe) { return key_of(recipe.source, recipe.packing.format); }

std::vector<size_t> constants_in_use(const Schedule& schedule) {
  std::vector<bool> seen(schedule.buffers.size());
  std::vector<size_t> buffers;
  for (const Phase& phase : schedule.phases) {
    for (const size_t index : phase.reads) {
      if (schedule.buffers[index].kind == Buffer::Kind::kConstant && !seen[index])
        buffers.push_back(index);
      seen[index] = true;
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

/// A constant's place in a block of packed weights.
struct PackingJob {
  const Recipe* recipe;
  size_t offset;
};

std::shared_ptr<const float> pack_block(std::span<const PackingJob> jobs, size_t floats,
                                        sdk::Host host) {
  const std::shared_ptr<float> block = allocate_floats(floats);
  host.parallel_for(jobs.size(),
                    [&](size_t i) { follow(*jobs[i].recipe, block.get() + jobs[i].offset, host); });
  return block;
}

std::shared_ptr<const float> map_or_pack_block(std::span<const PackingJob> jobs, size_t floats,
                                               std::string format, sdk::Host host) {
  const TandemHost* abi = &host.abi();
  const auto* cache = static_cast<const TandemWeightCacheApi*>(
      !format.empty() && TANDEM_HAS_FIELD(TandemHost, abi, get_extension)
          ? abi->get_extension(abi, TANDEM_EXTENSION_WEIGHT_CACHE)
          : nullptr);
  if (cache == nullptr) return pack_block(jobs, floats, host);

  std::vector<std::uint64_t> ids;
  ids.reserve(jobs.size());
  for (const auto& [recipe, offset] : jobs) {
    ids.push_back(recipe->source.constant_id());
    format += packing_format("", {offset, recipe->packing.format.size()}) + recipe->packing.format;
  }
  const TandemWeightsKey key{.size = sizeof key,
                             .constant_count = static_cast<std::uint32_t>(ids.size()),
                             .constant_ids = ids.data(),
                             .format = format.data(),
                             .format_bytes = format.size(),
                             .bytes = floats * sizeof(float)};
  const void* mapped = cache->load(abi, &key);
  if (mapped == nullptr) {
    std::shared_ptr<const float> packed = pack_block(jobs, floats, host);
    mapped = cache->store(abi, &key, packed.get());
    if (mapped == nullptr) return packed;
  }
  return {static_cast<const float*>(mapped),
          [cache, bytes = key.bytes](const float* block) { cache->release(block, bytes); }};
}

}  // namespace

std::span<const Constants::Form> Constants::forms_of(std::uint32_t value) const {
  if (value >= by_value_.size()) return {};
  return by_value_[value];
}

bool Constants::has(std::uint32_t value, std::string_view kind) const {
  return std::ranges::any_of(forms_of(value), [&](const Form& form) {
    return form.format.starts_with(kind) && form.format[kind.size()] == ':';
  });
}

const float* Constants::find(std::uint32_t value, std::string_view format) const {
  const std::span<const Form> forms = forms_of(value);
  const auto form = std::ranges::find(forms, format, &Form::format);
  return form == forms.end() ? nullptr : form->data.get();
}

void Constants::bind(Schedule& schedule) {
  for (Buffer& buffer : schedule.buffers) {
    if (buffer.kind != Buffer::Kind::kConstant) continue;
    const std::string& format = schedule.recipes[buffer.position].packing.format;
    buffer.data = find(buffer.value, format);
    if (format.empty() && buffer.may_be_packed) plain_.push_back(buffer);
  }
  schedule.recipes = {};
}

void require_constants(const Schedule& schedule, const sdk::Graph& graph) {
  for (const Phase& phase : schedule.phases) {
    for (const size_t index : phase.reads) {
      const Buffer& buffer = schedule.buffers[index];
      if (buffer.kind != Buffer::Kind::kConstant || buffer.data != nullptr) continue;
      throw sdk::Unsupported("this shape needs '" + std::string(graph.value(buffer.value).name()) +
                             "' in another layout");
    }
  }
}

bool ConstantStore::has(const sdk::Value& constant, std::string_view kind) {
  const std::string start = key_of(constant, kind) + ':';
  const std::scoped_lock lock(mutex_);
  for (auto entry = loaded_.lower_bound(start);
       entry != loaded_.end() && entry->first.starts_with(start); ++entry) {
    if (!entry->second.expired()) return true;
  }
  return false;
}

Constants ConstantStore::load(const Schedule& schedule, sdk::Host host) {
  const std::vector<size_t> wanted = constants_in_use(schedule);
  std::vector<std::shared_ptr<const float>> data(wanted.size());
  std::vector<PackingJob> jobs;
  std::map<std::string, size_t> offsets;
  size_t floats = 0;

  std::unique_lock lock(mutex_);
  // Only when the table has doubled, or a model of many partitions would load in quadratic time.
  if (loaded_.size() > 2 * size_after_sweep_) {
    std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = loaded_.size();
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Buffer& buffer = schedule.buffers[wanted[i]];
    const Recipe& recipe = schedule.recipes[buffer.position];
    if (const auto entry = loaded_.find(key_of(recipe)); entry != loaded_.end()) {
      data[i] = entry->second.lock();
    }
    if (data[i] || !offsets.emplace(key_of(recipe), floats).second) continue;
    jobs.push_back({&recipe, floats});
    floats += round_up(buffer.floats, kCacheLineFloats);
  }
  // The host may run other work on this thread inside parallel_for, so no lock is held there.
  lock.unlock();

  // One block in the order of use: it gets huge pages, and a prefetch that runs off the end of one
  // layer's weights brings in the next one's.
  const std::shared_ptr<const float> block = map_or_pack_block(jobs, floats, packer_, host);

  Constants constants;
  lock.lock();
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Recipe& recipe = schedule.recipes[schedule.buffers[wanted[i]].position];
    if (!data[i]) {
      const std::string key = key_of(recipe);
      data[i] = {block, block.get() + offsets[key]};
      loaded_[key] = data[i];
    }
    const size_t value = recipe.source.index();
    if (value >= constants.by_value_.size()) constants.by_value_.resize(value + 1);
    constants.by_value_[value].push_back({recipe.packing.format, std::move(data[i])});
  }
  return constants;
}

}  // namespace tandem::simd
