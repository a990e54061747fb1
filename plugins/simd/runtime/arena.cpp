#include "simd/runtime/arena.hpp"

#include <numeric>
#include <tandem/common/arena.hpp>
#include <utility>

#include "simd/runtime/memory.hpp"

namespace tandem::simd {

size_t plan_arena(Schedule& schedule) {
  std::vector<common::Lifetime> blocks(schedule.buffers.size());
  for (size_t i = 0; i < schedule.phases.size(); ++i) {
    for (const BufferList* list : {&schedule.phases[i].reads, &schedule.phases[i].writes}) {
      for (const size_t index : *list) {
        const Buffer& buffer = schedule.buffers[index];
        if (buffer.kind != Buffer::Kind::kTemporary) continue;
        blocks[index].size = round_up(buffer.floats, kCacheLineFloats);
        blocks[index].use_at(i);
      }
    }
  }

  // A buffer that is written in place lengthens the life of the block that it takes over.
  std::vector<size_t> owners(blocks.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (size_t i = 0; i < schedule.phases.size(); ++i) {
    if (!schedule.phases[i].in_place) continue;
    const auto [written, read] = *schedule.phases[i].in_place;
    common::Lifetime& heir = blocks[written];
    common::Lifetime& block = blocks[owners[read]];
    if (heir.first != i || block.last != i || block.size != heir.size) continue;
    block.last = heir.last;
    heir = {};
    owners[written] = owners[read];
  }

  // Blocks of one cache line simply follow the others. A network that quantises as it runs has
  // hundreds, and sharing would save less memory than it costs time.
  std::vector<size_t> smallest;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].size != kCacheLineFloats) continue;
    blocks[i].size = 0;
    smallest.push_back(i);
  }
  size_t floats = common::lay_out(blocks);
  for (const size_t i : smallest)
    blocks[i].offset = std::exchange(floats, floats + kCacheLineFloats);
  for (size_t i = 0; i < blocks.size(); ++i) {
    Buffer& buffer = schedule.buffers[i];
    if (buffer.kind == Buffer::Kind::kTemporary) buffer.position = blocks[owners[i]].offset;
  }
  return floats;
}

}  // namespace tandem::simd
