// The samples of the kernels that walk operands of any strides.
#include <algorithm>
#include <tandem/sdk/resize.hpp>
#include <utility>

#include "gpu/check/sample.hpp"

namespace tandem::gpu {
namespace {

class ElementSteps {
 public:
  ElementSteps(Sample& sample, Kind kind) : sample_(sample), kernel_(sample.kernel), kind_(kind) {}

  void add_maps() {
    // A change of layout that pads the channels with zeros, over more than one work-group.
    const std::int64_t height = kernel_.threads / 10 + 2;
    const View planes = sample_.tensor(kInput, {2, 3, height, 5}).permuted({0, 2, 3, 1});
    add(kCopy, {planes}, sample_.tensor(kArena, {2, height, 5, 4}));
    add(kCopy, {sample_.tensor(kArena, {3, 5})}, sample_.tensor(kArena, {4, 12}));
    for (const std::int64_t columns : {7, 76})
      sample_.add(gather(kCopy, {3, columns}, {}, target({3, columns})));
    for (int operation = kAdd; operation <= kPRelu; ++operation) {
      if (operation == kPower && kernel_.chained) continue;
      const Dims dims{2, 3, operation % 2 == 0 ? 8 : 7};
      const Interval values =
          operation == kDivide || operation == kPower ? Interval{0.5, 2} : Interval{};
      add(operation, {source(dims, values), source({3, 1}, values).broadcast(dims)}, target(dims));
    }
    for (const auto& [activation, domain] : function_samples(true)) {
      Step step = walk(kCopy, {source({23}, domain)}, target({23}));
      step.job.activation = activation;
      sample_.add(step);
    }
    for (const std::int64_t columns : {7, 76}) add_chain({3, columns});
    add_choices({3, 22});
    if (kernel_.quantises) add_quantising(kCopy);
    if (kernel_.kind != Kind::kBlocks) return;
    for (const int operation : {kAdd, kSubtract}) add_products(operation, {3, 24});
  }

  /// As token.kernel has it in straight code.
  void add_products(int operation, const Dims& dims) {
    const LinkWords links[] = {{kSave, kAddend, 0, 0, kClamp, -99, 99},
                               {kMultiply, kFourth, 0, 0, kClamp, -99, 99},
                               {static_cast<float>(operation), kPartials, 1, 0, kClamp, -99, 99}};
    std::vector<RoleView> operands;
    operands.reserve(4);
    for (const int role : std::array<int, 4>{kSource, kWeights, kAddend, kFourth})
      operands.push_back({role, sample_.tensor(role == kWeights ? kWideArena : kArena, dims)});
    Step step = sample_.steps.walk(Kind::kMap, operands, sample_.tensor(kArena, dims), 1);
    step.job.operation = kMultiply;
    step.job.prologue = operation;
    step.job.depth = std::size(links);
    sample_.steps.bind(step, kScales, sample_.table(std::as_bytes(std::span(links))), 0);
    sample_.add(step);
  }

  /// Some of the results are out of range.
  void add_quantising(int operation) {
    for (const int type : {kUint8, kInt8}) {
      const Dims dims{9, 44};
      Step step = walk(operation, {source(dims, {-2, 2})}, sample_.tensor(kArena, dims, {}, type));
      step.job.gamma = 0.125F;
      step.quantise(type, 0.011F, type == kUint8 ? 100 : 9);
      sample_.add(step);
    }
  }

  void add_choices(const Dims& dims) {
    for (const int type : {kInt64, kInt32, kInt8, kBool}) {
      const int read = kernel_.chained ? kFloat : type;
      const auto truth = static_cast<float>(type == kInt64   ? kLess
                                            : type == kInt32 ? kEqual
                                                             : kLessOrEqual);
      const LinkWords links[] = {{truth, kScales, 0, 1, kClamp, -9, 9},
                                 {static_cast<float>(type == kInt8 ? kAnd : kOr), kAddend, 0, 0,
                                  kClamp, -9, 9, static_cast<float>(read)},
                                 {kSave, kWeights, 0, 0, kClamp, -9, 9},
                                 {kWhere, kScales, type == kBool ? 1.F : 0.F, 3, kClamp, -9, 9}};
      Step step =
          walk(kCopy, {source(dims, {0, 3}, read), source(dims), source(dims, {0, 2}, read)},
               target(dims));
      step.job.depth = std::size(links);
      sample_.steps.bind(step, kScales, sample_.table(std::as_bytes(std::span(links))), 0);
      sample_.add(step);
    }
  }

  void add_chain(const Dims& dims) {
    const auto tanh = static_cast<float>(common::Function::kTanh);
    const LinkWords links[] = {
        {kSubtract, kAddend, 1, 0, kClamp, -1, 1.5F}, {kCopy, kScales, 0, 0, tanh},
        {kSave, kFourth, 0, 0, kClamp, -9, 9},        {kDivide, kScales, 0, 0.75F, kClamp, -9, 9},
        {kMultiply, kSource, 0, 0, kClamp, -9, 9},    {kSubtract, kPartials, 1, 0, kClamp, -9, 9},
        {kSubtract, kFifth, 0, 0, kClamp, -9, 9}};
    Step step = gather(kAdd, dims,
                       {{kWeights, source({dims[1]}).broadcast(dims)},
                        {kAddend, source(dims)},
                        {kFourth, source(dims)},
                        {kFifth, source({dims[0], 1}).broadcast(dims)}},
                       target(dims));
    step.job.depth = std::size(links);
    sample_.steps.bind(step, kScales, sample_.table(std::as_bytes(std::span(links))), 0);
    sample_.add(step);
  }

  void add_softmaxes() {
    for (const int operation : {kAdd, kMultiply, kDivide}) {
      const Dims dims{2, 7};
      std::vector<View> sources{source(dims), source({7}, {0.5, 2}).broadcast(dims)};
      if (operation != kAdd) sources.push_back(source(dims));
      add(operation, sources, target(dims));
    }
    add(kCopy, {source(long_rows(), {-4, 4})}, target(long_rows()));
    // These overflow unless the largest is taken off first.
    add(kCopy, {strided(source({2, 7, 2}, {96, 100}))}, strided(target({2, 7, 2})));
  }

  void add_rows() {
    if (!kernel_.strips) add_reductions();
    if (kernel_.general || kernel_.chained) add_normalisations();
    if (kernel_.quantises) add_quantising(kNormalise);
  }

  void add_reductions() {
    for (const int operation : {kAdd, kMean, kMaximum, kMinimum, kMultiply}) {
      const Dims dims = operation == kAdd ? long_rows() : Dims{1, 2, long_rows()[2]};
      const Interval values = operation == kMultiply ? Interval{0.9, 1.1} : Interval{};
      const View rows =
          operation == kMean ? strided(source({1, dims[2], 2})) : source(dims, values);
      add(operation, {rows}, target({dims[0], dims[1], 1}).broadcast(dims));
    }
    for (const int operation : {kMean, kMaximum}) {
      // Twelve sums down the columns of a matrix, four in each row of the job.
      const std::int64_t length = long_rows()[2];
      const View columns = source({length, 12}).sliced(1, 0, 3, 4).permuted({1, 0});
      Step step =
          walk(operation, {columns}, target({12, 1}).sliced(0, 0, 3, 4).broadcast(columns.dims));
      step.job.routine = kColumnRoutine;
      step.job.aligned = 1 << kSource | 1 << kTarget;
      if (operation == kMean) {
        step.job.prologue = kMultiply;
        step.job.activation = {static_cast<int>(common::Function::kSqrt)};
      }
      sample_.add(step);
    }
  }

  void add_normalisations() {
    // Rows that are shorter and longer than the work-items hold, aligned or not.
    const bool are_held = kernel_.strips || kernel_.chained;
    for (const std::int64_t length :
         {12, 2 * lanes() + (are_held ? 4 : 5), 16 * lanes() + (are_held ? -4 : 8)}) {
      const Dims dims{length == 12 ? kernel_.threads + 1 : 2, length};
      Step plain =
          walk(length == 12 ? kNormaliseSquares : kNormalise, {source(dims, {2, 4})}, target(dims));
      plain.job.gamma = 0.125F;
      sample_.add(plain);
      Step full = gather(kNormalise, {3, length},
                         {{kWeights, source({3, length})},
                          {kFourth, source({length}).broadcast({3, length})},
                          {kAddend, source({length}).broadcast({3, length})},
                          {kKept, sample_.tensor(kArena, {3, length})}},
                         sample_.tensor(kArena, {3, length}));
      full.job.prologue = kAdd;
      full.job.gamma = 0.125F;
      full.job.activation = {kClamp, -1, 2};
      sample_.add(full);
    }
  }

  void add_lrns() {
    for (const int size : {4, 5}) {
      const Dims dims{2, 9, size == 4 ? 2 : kernel_.threads / 18 + 1};
      Step step = walk(kCopy, {strided(source(dims, {-2, 2}))}, strided(target(dims)));
      step.job.depth = size;
      step.job.alpha = 0.5F;
      step.job.beta = 0.75F;
      step.job.gamma = 2;
      sample_.add(step);
    }
  }

  void add_resamplings() {
    for (const std::int64_t channels : {4 * (kernel_.threads / 70 + 1), 3}) {
      std::vector<sdk::ResizeTap> taps = sdk::resize_taps(3, 5, "linear", "half_pixel", "");
      const auto across = sdk::resize_taps(4, 7, "linear", "align_corners", "");
      taps.insert(taps.end(), across.begin(), across.end());
      const View table = sample_.table(std::as_bytes(std::span(taps)));
      resample(kBlend, {2, channels, 5, 7}, table, kIdentity);
      resample(kAddPatches, {2, channels, 5, 7}, source({channels, 1, 1}), {kClamp, -1, 1.5F});
    }
    for (const auto& [activation, domain] : function_samples(true)) {
      resample(kAddPatches, {1, 4, 2, 2}, source({4, 1, 1}, domain), activation);
    }
  }

  void add_picks() {
    const Dims many{3, kernel_.threads / 3 + 2};
    add(kCopy, {source({many[1], 3}, {-0x1p40, 0x1p40}, kInt64).permuted({1, 0})},
        target(many, kInt64));
    const Dims dims{2, 7};
    for (const int type : {kInt64, kInt32, kUint8, kInt8, kBool}) {
      const Interval values = type == kBool    ? Interval{0, 2}
                              : type == kUint8 ? Interval{0, 256}
                                               : Interval{-128, 128};
      add(kCopy, {source(dims, values, type)}, target(dims));
      add(kCopy, {source(dims, {values.low + 1, values.high - 1})}, target(dims, type));
    }
    const auto flags = [&] { return source(dims, {0, 2}, kBool); };
    add(kWhere, {flags(), source(dims), source({7}).broadcast(dims)}, target(dims));
    add(kAnd, {flags(), flags()}, target(dims, kBool));
    add(kOr, {flags(), flags()}, target(dims, kBool));
    for (const int operation : {kEqual, kLess, kLessOrEqual}) {
      for (const int type : {kFloat, kInt64}) {
        add(operation, {source(dims, {-2, 2}, type), source(dims, {-2, 2}, type)},
            target(dims, kBool));
      }
    }
    for (const auto& [function, domain] : function_samples(false)) {
      Step step = walk(kFunction, {source(dims, domain)}, target(dims));
      step.job.activation = function;
      sample_.add(step);
    }
    for (const int type : {kInt64, kInt32}) {
      const View data = source({5, 7}).sliced(0, 0, 1).broadcast({{4, 7}});
      const View indices = source({4, 1}, {-6, 5}, type).broadcast(data.dims);
      Step step = walk(kLookUp, {data, indices}, target(data.dims));
      step.job.depth = 5;
      step.job.source_strides[0] = 7;
      sample_.add(step);
    }
  }

  void add_byte_maps() {
    // A change of layout that pads with the zero point, over more than one work-group.
    const std::int64_t height = kernel_.threads / 4 + 1;
    Step copy = walk(kCopy, {source({3, height}, {0, 256}, kUint8).permuted({1, 0})},
                     target({height + 1, 8}, kUint8));
    copy.job.zeros[kSource] = copy.job.zeros[kTarget] = 77;
    sample_.add(copy);
    add_quantised({2, 13});
    add_quantised({2, 8});
  }

  void add_quantised(const Dims& dims) {
    // Powers of two, so that no rounding is in doubt.
    const Scale scales[] = {{0x1p-5F, 32, 3}, {0x1p-8F, 256, 20}};
    View table_of_scales = sample_.table(std::as_bytes(std::span(scales))).broadcast(dims);
    table_of_scales.strides[0] = sizeof(Scale) / sizeof(float);
    add(kDequantize, {source(dims, {-1e6, 1e6}, kInt32), table_of_scales}, target(dims));
    for (const int type : {kUint8, kInt8}) {
      const Interval values = type == kUint8 ? Interval{0, 256} : Interval{-128, 128};
      const auto bytes = [&] { return source(dims, values, type); };
      add(kQuantize, {source(dims), table_of_scales}, target(dims, type));
      add(kDequantize, {bytes(), table_of_scales}, target(dims));
      const View table = sample_.tensor(kConstants, {256}, values, kInt32).sliced(0, 0, 1);
      add(kTable, {bytes(), table.broadcast(dims)}, target(dims, type));
      for (const int operation : {kByteSum, kByteProduct}) {
        Step step = walk(operation, {bytes(), bytes()}, target(dims, type));
        Job& job = step.job;
        job.zeros[kSource] = type == kUint8 ? 120 : -3;
        job.zeros[kWeights] = job.zeros[kTarget] = type == kUint8 ? 130 : 5;
        job.alpha = 70;
        job.beta = 45;
        job.gamma = 0x1p-7F;
        job.activation = {kClamp, -100, 110};
        sample_.add(step);
      }
    }
  }

 private:
  /// These two take the spaces in turn.
  View source(const Dims& dims, Interval values = {}, int type = kFloat) {
    constexpr int kSpaces[] = {kArena, kInput, kConstants, kArena, kWideArena};
    return sample_.tensor(kSpaces[sources_++ % 5], dims, values, type);
  }
  View target(const Dims& dims, int type = kFloat) {
    constexpr int kSpaces[] = {kOutput, kArena, kWideArena};
    return sample_.tensor(kSpaces[targets_++ % 3], dims, {0, 100}, type);
  }

  static View strided(const View& view) { return view.with_last_two_swapped(); }

  /// More than one work-group takes, each longer than its work-items are many.
  Dims long_rows() const { return {2, kernel_.threads / lanes() / 2 + 1, 2 * lanes() + 5}; }
  int lanes() const { return kernel_.chained ? kernel_.threads : kernel_.lanes; }

  /// A table that takes the rows of a matrix backwards.
  RoleView backwards(const Dims& dims) {
    std::vector<int> offsets(dims[0]);
    for (int i = 0; i < dims[0]; ++i) offsets[i] = static_cast<int>((dims[0] - 1 - i) * dims[1]);
    return {kOffsets, {sample_.table(std::as_bytes(std::span(offsets))).place, dims, {1, 0}}};
  }

  Step gather(int operation, const Dims& dims, std::vector<RoleView> operands, const View& result) {
    operands.insert(operands.begin(), {kSource, source(dims).sliced(0, 0, 1).broadcast(dims)});
    operands.push_back(backwards(dims));
    Step step = sample_.steps.walk(kind_, operands, result, 1);
    step.job.operation = operation;
    step.job.source_strides[0] = static_cast<int>(product(dims) - dims[1]);
    return step;
  }

  /// Along the last axis.
  Step walk(int operation, const std::vector<View>& sources, const View& result) const {
    Step step = sample_.steps.walk(kind_, sources, result, result.rank() - 1);
    step.job.operation = operation;
    return step;
  }

  void add(int operation, const std::vector<View>& sources, const View& result) {
    sample_.add(walk(operation, sources, result));
  }

  /// From an image of 3x4 pixels, each a patch of 3x2 taps. `dims` is N, C, H, W.
  void resample(int operation, const Dims& dims, const View& second, Activation activation) {
    const View patches = source({dims[0], 3, 4, 6, dims[1]}, {-0.5, 0.5});
    const View image{patches.place, dims, {patches.strides[0], 1, 0, 0}};
    const View result = target({dims[0], dims[2], dims[3], dims[1]}).permuted({0, 3, 1, 2});
    Step step = sample_.steps.walk(Kind::kResample, {image, second.broadcast(dims)}, result, 1);
    Job& job = step.job;
    std::copy_n(patches.strides.begin() + 1, 3, job.source_strides);
    job.operation = operation;
    job.activation = activation;
    job.window = {.height = 3,
                  .width = 4,
                  .output_height = make_divisor(dims[2]),
                  .output_width = make_divisor(dims[3]),
                  .kernel_height = 3,
                  .kernel_width = make_divisor(2),
                  .stride_y = 2,
                  .stride_x = 1,
                  .dilation_y = 1,
                  .dilation_x = 3,
                  .pad_top = 1};
    sample_.add(step);
  }

  Sample& sample_;
  const Kernel& kernel_;
  Kind kind_;
  int sources_ = 0;
  int targets_ = 0;
};

}  // namespace

void add_element_steps(Sample& sample) {
  if (sample.kernel.with_rows) {
    sample.next_level();
    ElementSteps(sample, Kind::kMap).add_maps();
    return ElementSteps(sample, Kind::kRows).add_rows();
  }
  ElementSteps steps(sample, sample.kernel.kind);
  switch (sample.kernel.kind) {
    case Kind::kMap: return steps.add_maps();
    case Kind::kSoftmax: return steps.add_softmaxes();
    case Kind::kRows: return steps.add_rows();
    case Kind::kLrn: return steps.add_lrns();
    case Kind::kResample: return steps.add_resamplings();
    case Kind::kPick: return steps.add_picks();
    case Kind::kByteMap: return steps.add_byte_maps();
    default: return;
  }
}

}  // namespace tandem::gpu
