#include "graph/source.hpp"

#include <algorithm>

namespace tandem::graph {

bool fits(const Shape& shape, const Shape& declared) {
  return std::ranges::equal(shape, declared, [](std::int64_t extent, std::int64_t wanted) {
    return extent == wanted || (wanted == kOpen && extent >= 0);
  });
}

}  // namespace tandem::graph
