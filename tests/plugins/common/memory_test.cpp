// Views and the arena, against brute force.
#include <random>
#include <tandem/common/arena.hpp>
#include <tandem/common/view.hpp>
#include <vector>

#include "support/catch.hpp"

namespace tandem::test {
namespace {

using common::Lifetime;
using Extents = common::Dims<>;
using Strided = common::View<>;
using Offsets = std::vector<std::int64_t>;

Offsets offsets_of(const Strided& view) {
  Offsets offsets(view.elements());
  for (std::int64_t i = 0; i < view.elements(); ++i)
    offsets[i] = view.place.offset + view.offset_of(i, view.rank());
  return offsets;
}

bool collide(const Lifetime& a, const Lifetime& b) {
  return a.first <= b.last && b.first <= a.last && a.offset < b.offset + b.size &&
         b.offset < a.offset + a.size;
}

}  // namespace

TEST_CASE("views name the elements that their operators would copy") {
  const Strided matrix = Strided::dense(0, {2, 3});
  CHECK(offsets_of(matrix.permuted({1, 0})) == Offsets{0, 3, 1, 4, 2, 5});
  CHECK(matrix.with_last_two_swapped() == matrix.permuted({1, 0}));
  CHECK(offsets_of(matrix.sliced(1, 2, 2, -2)) == Offsets{2, 0, 5, 3});
  CHECK(offsets_of(matrix.sliced(1, 1, 1).broadcast({1, 2, 2})) == Offsets{1, 1, 4, 4});
  CHECK(Strided::dense(0, {6}).split(0, 2) == matrix);
  const Strided image = Strided::channels_last(0, {1, 2, 3, 4});
  CHECK(image.order() == Extents{0, 2, 3, 1});
  CHECK(image.joint_stride(2, 4) == 2);
  CHECK_FALSE(image.joint_stride(1, 3));
  CHECK_FALSE(image.matrix());
  CHECK(image.sliced(1, 0, 1).permuted({0, 2, 3, 1}).matrix()->stride == 2);
  CHECK_THROWS_AS(Extents(Extents::kCapacity + 1), std::length_error);
}

TEST_CASE("a reshaped view keeps the order of the elements") {
  int reached = 0;
  Extents order = Extents::dense_order(3);
  do {
    const Strided view = Strided::dense(0, {2, 5, 6}).sliced(1, 1, 4).permuted(order);
    for (const Extents& dims :
         {Extents{48}, {2, 24}, {8, 6}, {2, 2, 1, 12}, {6, 2, 2, 2}, {24, 2}}) {
      const std::optional<Strided> reshaped = view.reshaped(dims);
      if (!reshaped) continue;
      CHECK(offsets_of(*reshaped) == offsets_of(view));
      ++reached;
    }
  } while (std::next_permutation(order.begin(), order.end()));
  CHECK(reached >= 4);
}

TEST_CASE("each block of an arena lies at the lowest offset that the larger ones leave free") {
  std::mt19937 random(1);
  std::vector<Lifetime> blocks(150);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    blocks[i].size = 10 - i / 15;
    blocks[i].use_at(random() % 200);
    blocks[i].use_at(blocks[i].first + random() % (i % 4 == 0 ? 100 : 4));
  }
  blocks.push_back({.size = 1000});
  const std::size_t total = common::lay_out(blocks);
  blocks.pop_back();

  std::size_t end = 0;
  for (auto block = blocks.begin(); block != blocks.end(); ++block) {
    Lifetime lowest{block->size, block->first, block->last};
    while (
        std::any_of(blocks.begin(), block, [&](const Lifetime& b) { return collide(lowest, b); }))
      ++lowest.offset;
    REQUIRE(block->offset == lowest.offset);
    end = std::max(end, lowest.offset + lowest.size);
  }
  CHECK(total == end);
}

}  // namespace tandem::test
