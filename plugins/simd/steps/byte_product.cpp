#include "simd/steps/byte_product.hpp"

#include <algorithm>
#include <functional>

namespace tandem::simd {

ByteOutput::ByteOutput(const Schedule& schedule, ByteFilter filter)
    : floats_(&schedule.kernels()), filter_(std::move(filter)) {
  // The kernels read whole vectors.
  if (!filter_.multipliers.empty())
    filter_.multipliers.resize(filter_.multipliers.size() + kMaxLanes);
}

void ByteOutput::declare(Phase& phase) const {
  phase.writes.push_back(filter_.output.place);
  if (filter_.bias) phase.reads.push_back(*filter_.bias);
  if (const std::optional<DynamicOutput>& dynamic = filter_.dynamic) {
    if (dynamic->zero_point) phase.reads.push_back(*dynamic->zero_point);
    for (const auto& numbers : {dynamic->factors[0], dynamic->factors[1], dynamic->shift}) {
      if (numbers) phase.reads.push_back(numbers->place);
    }
    if (dynamic->addend) phase.reads.push_back(dynamic->addend->place);
  }
  if (filter_.residual) phase.reads.push_back(filter_.addend.place);
}

void ByteOutput::describe(const Frame& frame, size_t row, Range columns, QGemmArgs& args,
                          ColumnTerms& terms) const {
  const bool keeps_sums = filter_.multipliers.empty();
  const Place output = filter_.output.from(row, columns.begin).place;
  args.nr = columns.size();
  args.quant = filter_.quant;
  args.output =
      keeps_sums ? reinterpret_cast<Byte*>(frame.typed<int>(output)) : frame.typed(output);
  args.output_stride = filter_.output.stride * (keeps_sums ? sizeof(int) : 1);
  if (filter_.bias) args.bias = frame.typed<int>(*filter_.bias + columns.begin);
  if (!keeps_sums) args.multipliers = &filter_.multipliers[columns.begin];
  if (filter_.residual) {
    args.residual = &*filter_.residual;
    args.addend = frame.typed(filter_.addend.from(row, columns.begin).place);
    args.addend_stride = filter_.addend.stride;
  }
  if (!filter_.dynamic) return;
  const auto write = [&](const std::optional<ColumnNumbers>& numbers, float otherwise, float* to) {
    const size_t step = numbers ? numbers->step : 0;
    const float* from = numbers ? frame.at(numbers->place + columns.begin * step) : &otherwise;
    for (size_t i = 0; i < columns.size(); ++i) to[i] = from[i * step];
  };
  auto& [scales, shifts] = terms;
  write(filter_.dynamic->factors[0], 1, scales);
  write(filter_.dynamic->factors[1], 1, shifts);
  std::transform(scales, scales + columns.size(), shifts, scales, std::multiplies{});
  write(filter_.dynamic->shift, -0.F, shifts);
  args.scales = scales;
  args.shifts = shifts;
  if (const auto& zero = filter_.dynamic->zero_point) args.dynamic_zero_point = frame.typed(*zero);
}

void ByteOutput::finish(const Frame& frame, Range rows, Range columns) const {
  if (!filter_.dynamic) return;
  float* const block = frame.at(filter_.output.from(rows.begin, columns.begin).place);
  const size_t stride = filter_.output.stride;
  if (const std::optional<Matrix>& addend = filter_.dynamic->addend) {
    const float* residual = frame.at(addend->from(rows.begin, columns.begin).place);
    floats_->arithmetic({Arithmetic::kAdd,
                         rows.size(),
                         columns.size(),
                         {{block, stride, false}, {residual, addend->stride, false}},
                         block,
                         stride});
  }
  if (const Activation& activation = filter_.dynamic->activation; !activation.is_identity())
    floats_->activate(activation, {rows.size(), columns.size(), block, stride, block, stride}, {});
}

}  // namespace tandem::simd
