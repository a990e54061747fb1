#include <tandem/common/functions.h>

#include <cmath>

namespace tandem::common {
namespace {

/// It keeps NaN, and gives `high` if the bounds are crossed.
double limit(double x, double low, double high) {
  if (x < low) x = low;
  return x > high ? high : x;
}

#define TANDEM_INFO(name, is_activation, growth, low, high, formula)                     \
  {#name,                                                                                \
   (is_activation) != 0,                                                                 \
   Growth::growth,                                                                       \
   low,                                                                                  \
   high,                                                                                 \
   [](double x, [[maybe_unused]] double alpha, [[maybe_unused]] double beta) -> double { \
     return formula;                                                                     \
   }},
constexpr FunctionInfo kFunctions[] = {TANDEM_FUNCTIONS(TANDEM_INFO)};
#undef TANDEM_INFO

}  // namespace

const FunctionInfo& info(Function function) { return kFunctions[static_cast<int>(function)]; }

}  // namespace tandem::common
