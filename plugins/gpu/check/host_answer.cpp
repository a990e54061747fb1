#include "gpu/check/host_answer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <tandem/sdk/resize.hpp>
#include <utility>

namespace tandem::gpu {
namespace {

using Index = std::int64_t;

double combine(const Job& job, double a, double b, double c = 0) {
  switch (job.operation) {
    case kAdd:
    case kMean: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kPower: return std::pow(a, b);
    case kMinimum: return std::min(a, b);
    case kMaximum: return std::max(a, b);
    case kPRelu: return a < 0 ? a * b : a;
    case kWhere: return a != 0 ? b : c;
    case kEqual: return a == b ? 1 : 0;
    case kLess: return a < b ? 1 : 0;
    case kLessOrEqual: return a <= b ? 1 : 0;
    case kAnd: return a != 0 && b != 0 ? 1 : 0;
    case kOr: return a != 0 || b != 0 ? 1 : 0;
    case kFunction: return activate(job.activation, a);
    default: return a;
  }
}

// The transforms of Winograd's F(4, 3).
constexpr int kWinogradInput[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                      {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                      {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
constexpr int kWinogradOutput[4][6] = {
    {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};

class HostKernel {
 public:
  HostKernel(const Step& step, const Steps& steps, const Spaces& memory)
      : step_(step), job_(step.job), steps_(steps), memory_(memory) {}

  std::vector<Result> run() && {
    for (batch_ = 0; batch_ < job_.batches; ++batch_) {
      if (step_.kind == Kind::kProduct) widen_weights();
      for (row_ = 0; row_ < job_.rows; ++row_) {
        find_row();
        find_window();
        compute_row();
      }
    }
    return std::move(results_);
  }

 private:
  void compute_row() {
    switch (step_.kind) {
      case Kind::kMap: return each_column([&](int i) { return mapped(i); });
      case Kind::kPick: return each_column([&](int i) { return picked(i); });
      case Kind::kByteMap:
        return each_column([&](int i) { return is_padding(i) ? job_.zeros[kTarget] : picked(i); });
      case Kind::kLrn: return each_column([&](int i) { return locally_normalised(i); });
      case Kind::kResample: return each_column([&](int i) { return resampled(i); });
      case Kind::kSoftmax: return softmax();
      case Kind::kRows: return job_.operation >= kNormalise ? normalise() : reduce();
      case Kind::kPool: return pool();
      case Kind::kDepthwise: return depthwise();
      case Kind::kProduct: return multiply();
      case Kind::kWinogradIn: return winograd_input();
      case Kind::kWinogradOut: return winograd_output();
      case Kind::kBytes: return quantised();
      case Kind::kCache:
      case Kind::kBlocks:
      case Kind::kAttention:
      case Kind::kExcitation: return;
    }
  }

  /// Zero for an operand that the step lacks.
  double load(int role, Index index) const {
    if (!step_.has(role)) return 0;
    return read_element(memory_, steps_.storages[step_.storages[role]], index);
  }

  /// An entry of a table that starts so many floats into the constants.
  template <class T>
  T entry(Index start, Index index) const {
    T value;
    std::memcpy(&value, &memory_[kConstants].at(4 * start + index * sizeof value), sizeof value);
    return value;
  }

  static double steps_of(double sum, float multiplier, const Activation& bounds) {
    return std::nearbyint(activate(bounds, static_cast<float>(sum) * multiplier));
  }
  double requantise(double sum, float multiplier) const {
    return steps_of(sum, multiplier, job_.activation) + job_.zeros[kTarget];
  }

  // ---- Jobs with axes ----

  void find_row() {
    starts_ = row_starts(job_, row_);
    if (step_.has(kOffsets)) starts_[kSource] += entry<int>(starts_[kOffsets], 0);
    is_filled_ = true;
    int rest = row_;
    for (const Axis& axis : std::span(job_.axes).first(job_.axis_count)) {
      const int index = std::exchange(rest, rest / axis.extent.value) % axis.extent.value;
      is_filled_ &= index < axis.filled;
    }
  }

  Index place(int role, int column) const {
    return starts_[role] + column * job_.operands[role].pitch;
  }
  double element(int role, int column) const { return load(role, place(role, column)); }

  template <class Function>
  void each_column(const Function& value) {
    for (int i = 0; i < job_.columns; ++i) results_.push_back({place(kTarget, i), value(i)});
  }

  /// `part` says which of the four rows of kColumnRoutine.
  double after_prologue(int column, int part = 0) const {
    const int second = step_.has(kWeights) ? kWeights : kSource;
    return combine({.operation = job_.prologue}, load(kSource, place(kSource, column) + part),
                   load(second, place(second, column) + part));
  }

  template <class Function>
  double row_sum(const Function& term) const {
    double sum = 0;
    for (int i = 0; i < job_.columns; ++i) sum += term(after_prologue(i));
    return sum;
  }

  bool is_padding(int column) const { return !is_filled_ || column >= job_.filled_columns; }

  double mapped(int i) const {
    if (is_padding(i)) return 0;
    const int second = step_.has(kWeights) ? kWeights : kSource;
    double x = activate(job_.activation, combine(job_, element(kSource, i), element(second, i)));
    double saved = 0;
    for (int index = 0; index < job_.depth; ++index) {
      const auto link = entry<LinkWords>(job_.operands[kScales].offset, index);
      const auto role = static_cast<int>(link.role);
      const double operand = role == kScales     ? link.number
                             : role == kPartials ? saved
                                                 : element(role, i);
      if (static_cast<int>(link.operation) == kSave) saved = std::exchange(x, operand);
      const Job step{.operation = static_cast<int>(link.operation)};
      const double a = link.is_reversed != 0 ? operand : x;
      const double b = link.is_reversed != 0 ? x : operand;
      x = activate({static_cast<int>(link.function), link.alpha, link.beta},
                   step.operation == kWhere ? combine(step, saved, a, b) : combine(step, a, b));
    }
    return x;
  }

  double picked(int i) const {
    const double a = element(kSource, i);
    const double b = element(kWeights, i);
    const double x = a - job_.zeros[kSource];
    const double y = b - job_.zeros[kWeights];
    const int type = job_.types[kTarget];
    switch (job_.operation) {
      case kCopy: return type == kFloat ? a : type != kBool ? std::trunc(a) : a != 0 ? 1 : 0;
      case kLookUp: {
        const auto index = static_cast<Index>(b < 0 ? b + job_.depth : b);
        return load(kSource, place(kSource, i) + index * job_.source_strides[0]);
      }
      case kTable: return load(kWeights, starts_[kWeights] + (static_cast<Index>(a) & 255));
      case kByteSum: return requantise(x * job_.alpha + y * job_.beta, job_.gamma);
      case kByteProduct: return requantise(x * y, job_.gamma);
      case kQuantize:
      case kDequantize: {
        const auto scale = entry<Scale>(place(kWeights, i), 0);
        if (job_.operation == kDequantize) return (a - scale.zero) * scale.scale;
        const double least = type == kInt8 ? -128 : 0;
        return std::clamp(std::nearbyint(a / scale.scale) + scale.zero, least, least + 255);
      }
      default: return combine(job_, a, b, element(kAddend, i));
    }
  }

  double locally_normalised(int column) const {
    double squares = 0;
    const int last = std::min(column + job_.depth / 2, job_.columns - 1);
    for (int i = std::max(column - (job_.depth - 1) / 2, 0); i <= last; ++i) {
      squares += std::pow(element(kSource, i), 2);
    }
    return element(kSource, column) * std::pow(job_.gamma + job_.alpha * squares, -job_.beta);
  }

  void softmax() {
    const auto power = [&](int i) {
      return std::exp(combine(job_, element(kSource, i), element(kWeights, i)) +
                      element(kAddend, i));
    };
    double sum = 0;
    for (int i = 0; i < job_.columns; ++i) sum += power(i);
    each_column([&](int i) { return power(i) / sum; });
  }

  void reduce() {
    for (int part = 0; part < (job_.routine == kColumnRoutine ? 4 : 1); ++part) {
      double total = after_prologue(0, part);
      for (int i = 1; i < job_.columns; ++i) total = combine(job_, total, after_prologue(i, part));
      if (job_.operation == kMean) total /= job_.columns;
      results_.push_back({starts_[kTarget] + part, activate(job_.activation, total)});
    }
  }

  /// A sample's operand kKept lies in the target's space.
  void normalise() {
    const bool centres = job_.operation == kNormalise;
    const double mean = centres ? row_sum([](double x) { return x; }) / job_.columns : 0;
    const double variance = row_sum([&](double x) { return std::pow(x - mean, 2); }) / job_.columns;
    each_column([&](int i) {
      const double scale = step_.has(kFourth) ? element(kFourth, i) : 1;
      const double y = (after_prologue(i) - mean) / std::sqrt(variance + job_.gamma);
      return activate(job_.activation, y * scale + element(kAddend, i));
    });
    for (int i = 0; step_.has(kKept) && i < job_.columns; ++i)
      results_.push_back({place(kKept, i), after_prologue(i)});
  }

  double resampled(int column) const {
    const Window& w = job_.window;
    const int x = row_ % w.output_width.value;
    const int y = row_ / w.output_width.value % w.output_height.value;
    const auto pixel = [&](int from_y, int from_x, int tap) {
      const int* strides = job_.source_strides;
      return load(kSource, place(kSource, column) + from_y * strides[0] + from_x * strides[1] +
                               tap * strides[2]);
    };
    if (job_.operation == kBlend) {
      const auto down = entry<sdk::ResizeTap>(starts_[kWeights], y);
      const auto across = entry<sdk::ResizeTap>(starts_[kWeights], w.output_height.value + x);
      const auto line = [&](int at) {
        return std::lerp(pixel(at, across.first, 0), pixel(at, across.second, 0), across.weight);
      };
      return std::lerp(line(down.first), line(down.second), down.weight);
    }
    double sum = element(kWeights, column);
    for (int tap = 0; tap < w.kernel_height * w.kernel_width.value; ++tap) {
      const auto down =
          std::div(y + w.pad_top - tap / w.kernel_width.value * w.dilation_y, w.stride_y);
      const auto across =
          std::div(x + w.pad_left - tap % w.kernel_width.value * w.dilation_x, w.stride_x);
      if (down.rem == 0 && across.rem == 0 && is_inside(down.quot, across.quot))
        sum += pixel(down.quot, across.quot, tap);
    }
    return activate(job_.activation, sum);
  }

  // ---- Jobs over matrices, whose rows are pixels ----

  Index locate(int role, Index batch, Index row, Index column) const {
    const Operand& operand = job_.operands[role];
    return operand.offset + batch * operand.batch_pitch + row * operand.pitch + column;
  }
  double cell(int role, Index row, Index column) const {
    return load(role, locate(role, batch_, row, column));
  }

  bool is_inside(int y, int x) const {
    return y >= 0 && y < job_.window.height && x >= 0 && x < job_.window.width;
  }

  void find_window() {
    const Window& w = job_.window;
    window_.clear();
    divisor_ = 0;
    for (int tap = 0; tap < w.kernel_height * w.kernel_width.value; ++tap) {
      const int across = row_ % w.output_width.value;
      const int down = row_ / w.output_width.value % w.output_height.value;
      const int image = row_ / w.output_width.value / w.output_height.value;
      const int y = down * w.stride_y - w.pad_top + tap / w.kernel_width.value * w.dilation_y;
      const int x = across * w.stride_x - w.pad_left + tap % w.kernel_width.value * w.dilation_x;
      if (is_inside(y, x)) window_.emplace_back(tap, (image * w.height + y) * w.width + x);
      const bool is_padded = y < w.height + w.pad_bottom && x < w.width + w.pad_right;
      if (job_.operation == kPaddedAveragePool ? is_padded : is_inside(y, x)) ++divisor_;
    }
  }

  void store(Index row, int column, double value) {
    results_.push_back({locate(kTarget, batch_, row, column), value});
  }

  void finish_bytes(Index row, int column, double sum) {
    const auto numbers = entry<ByteColumns>(locate(kBias, batch_, column - column % 4, 0), 0);
    const float multiplier = numbers.multipliers[column % 4];
    sum += numbers.biases[column % 4];
    if (step_.dequantises()) {
      sum = sum * multiplier + numbers.float_biases[column % 4] + cell(kAddend, row, column);
      return store(row, column, activate(job_.activation, sum));
    }
    if (job_.types[kTarget] == kInt32) return store(row, column, sum);
    double steps = steps_of(sum, multiplier, job_.activation);
    if (step_.has(kAddend)) {
      const double addend = cell(kAddend, row, column) - job_.zeros[kAddend];
      steps = steps_of((steps + job_.zeros[kWeights]) * job_.alpha + addend * job_.beta, job_.gamma,
                       job_.tap_activation);
    }
    if (step_.has(kScales))
      steps = load(kScales, job_.operands[kScales].offset + (static_cast<Index>(steps) & 255));
    store(row, column, steps + job_.zeros[kTarget]);
  }

  void finish(Index row, int column, double sum) {
    if (step_.bytes) return finish_bytes(row, column, sum);
    sum += cell(kBias, column, 0) + cell(kAddend, row, column);
    store(row, column, activate(job_.activation, sum));
  }

  /// The largest of a channel in the window, or the sum, less the zero point.
  double pooled(int channel) const {
    double result = job_.operation == kMaxPool ? -kInfinity : 0;
    for (const auto& [tap, pixel] : window_) {
      const double x = cell(kSource, pixel, channel) - job_.zeros[kSource];
      result = job_.operation == kMaxPool ? std::max(result, x) : result + x;
    }
    return result;
  }

  double filtered(int channel) const {
    double sum = 0;
    for (const auto& [tap, pixel] : window_)
      sum += (cell(kSource, pixel, channel) - job_.zeros[kSource]) * cell(kTaps, tap, channel);
    return sum;
  }

  void pool() {
    if (step_.bytes) return quantised();
    for (int i = 0; i < job_.columns; ++i)
      store(row_, i, pooled(i) / (job_.operation == kMaxPool ? 1 : divisor_));
  }

  void depthwise() {
    for (int i = 0; i < job_.columns; ++i) finish(row_, i, filtered(i));
  }

  void widen_weights() {
    weights_.clear();
    for (int k = 0; k < job_.depth; ++k) {
      const int in_word = step_.bytes ? k % 4 : 0;
      for (int i = 0; i < job_.columns; ++i) {
        weights_.push_back(step_.for_matrix_units
                               ? cell(kWeights, i, k)
                               : cell(kWeights, k - in_word, step_.bytes ? 4 * i + in_word : i));
      }
    }
  }

  void multiply() {
    std::vector<double> sums(job_.columns);
    const auto add = [&](int k, double x) {
      const double* weights = &weights_[k * sums.size()];
      for (double& sum : sums) sum += x * *weights++;
    };
    if (step_.bytes) {
      const int one_pass =
          job_.window.kernel_height * job_.window.kernel_width.value * job_.channels.value;
      std::vector<double> line(one_pass, job_.zeros[kSource]);
      for (const auto& [tap, pixel] : window_) {
        for (int channel = 0; channel < job_.channels.value; ++channel)
          line[tap * job_.channels.value + channel] = cell(kSource, pixel, channel);
      }
      const int shift = job_.types[kSource] == kUint8 ? 128 : 0;
      for (int k = 0; k < job_.depth; ++k) add(k, line[k % one_pass] - shift);
    }
    for (int channel = 0; !step_.bytes && channel < job_.channels.value; ++channel) {
      if (step_.has(kTaps)) {
        add(channel, activate(job_.tap_activation, filtered(channel) + cell(kTapBias, channel, 0)));
        continue;
      }
      for (const auto& [tap, pixel] : window_)
        add(tap * job_.channels.value + channel, cell(kSource, pixel, channel));
    }
    for (int i = 0; i < job_.columns; ++i) finish(row_, i, sums[i]);
  }

  void winograd_input() {
    for (int channel = 0; channel < job_.columns; ++channel) {
      std::array<double, 36> sums{};
      for (const auto& [tap, pixel] : window_) {
        const double x = cell(kSource, pixel, channel);
        for (int i = 0; i < 36; ++i) {
          const auto down = kWinogradInput[i / 6][tap / 6];
          const auto across = kWinogradInput[i % 6][tap % 6];
          sums[i] += down * across * x;
        }
      }
      for (int i = 0; i < 36; ++i) results_.push_back({locate(kTarget, i, row_, channel), sums[i]});
    }
  }

  /// The job's window is the 4x4 pixels that a tile covers.
  void winograd_output() {
    for (int channel = 0; channel < job_.columns; ++channel) {
      std::array<double, 36> products{};
      for (int i = 0; i < 36; ++i) products[i] = load(kSource, locate(kSource, i, row_, channel));
      for (const auto& [tap, pixel] : window_) {
        double sum = 0;
        for (int i = 0; i < 36; ++i) {
          const auto down = kWinogradOutput[tap / 4][i / 6];
          const auto across = kWinogradOutput[tap % 4][i % 6];
          sum += down * across * products[i];
        }
        finish(pixel, channel, sum);
      }
    }
  }

  void quantised() {
    const Index table = job_.operands[kScales].offset;
    for (int i = 0; i < job_.columns; ++i) {
      if (!step_.has(kWeights)) {
        const double result = pooled(i);
        store(row_, i,
              job_.operation == kMaxPool ? result
                                         : requantise(result, entry<float>(table, divisor_)));
        continue;
      }
      const auto scale = entry<Scale>(table, batch_ * job_.columns + i);
      const int channels = job_.operation == kDepthwise ? 1 : job_.channels.value;
      double sum = cell(kBias, i, 0);
      for (const auto& [tap, pixel] : window_) {
        for (int c = 0; c < channels; ++c) {
          const double x = cell(kSource, pixel, job_.operation == kDepthwise ? i : c);
          sum += (x - job_.zeros[kSource]) * (cell(kWeights, tap * channels + c, i) - scale.zero);
        }
      }
      store(row_, i, job_.types[kTarget] == kInt32 ? sum : requantise(sum, scale.scale));
    }
  }

  const Step& step_;
  const Job& job_;
  const Steps& steps_;
  const Spaces& memory_;
  int batch_ = 0;
  int row_ = 0;
  std::array<Index, kWalkedRoles> starts_{};  ///< Of the row, in a job with axes.
  bool is_filled_ = true;                     ///< The row is no padding.
  std::vector<std::pair<int, int>> window_;   ///< Each tap inside the image, with its pixel.
  int divisor_ = 0;                           ///< Of the window's average.
  std::vector<double> weights_;               ///< Of the batch, depth by columns.
  std::vector<Result> results_;
};

}  // namespace

double activate(const Activation& activation, double x) {
  const auto& [kind, alpha, beta] = activation;
  if (kind == kInverseSqrt) return 1 / std::sqrt(x + alpha);
  return common::Activation{static_cast<common::Function>(kind), alpha, beta}(x);
}

std::vector<Result> host_answer(const Step& step, const Steps& steps, const Spaces& memory) {
  if (step.kind == Kind::kBlocks) return block_answer(step, steps, memory);
  if (step.kind == Kind::kCache) return cache_answer(step, steps, memory);
  if (step.kind == Kind::kExcitation) return excitation_answer(step, steps, memory);
  std::vector<Result> results = step.kind == Kind::kAttention
                                    ? attention_answer(step, steps, memory)
                                    : HostKernel(step, steps, memory).run();
  if (!step.quantises()) return results;
  const Job& job = step.job;
  const double least = job.types[kTarget] == kInt8 ? -128 : 0;
  for (auto& [index, value] : results)
    value = std::clamp(value / job.tap_activation.alpha + job.zeros[kTarget], least, least + 255);
  return results;
}

std::array<std::int64_t, kWalkedRoles> row_starts(const Job& job, int row) {
  std::array<std::int64_t, kWalkedRoles> starts{};
  for (int role = 0; role < kWalkedRoles; ++role) starts[role] = job.operands[role].offset;
  for (const Axis& axis : std::span(job.axes).first(job.axis_count)) {
    const int index = std::exchange(row, row / axis.extent.value) % axis.extent.value;
    for (int role = 0; role < kWalkedRoles; ++role) starts[role] += index * axis.strides[role];
  }
  return starts;
}

}  // namespace tandem::gpu
