// The samples of the kernels that slide windows over channels-last images.
#include <algorithm>
#include <bit>
#include <cmath>

#include "gpu/build_time.hpp"
#include "gpu/check/sample.hpp"

namespace tandem::gpu {
namespace {

struct WindowShape {
  int height = 1, width = 1;
  int stride_y = 1, stride_x = 1;
  int dilation_y = 1, dilation_x = 1;
  int pad_top = 0, pad_left = 0, pad_bottom = 0, pad_right = 0;
};

constexpr WindowShape kPointwise{};
constexpr WindowShape kPadded3x3{3, 3, 1, 1, 1, 1, 1, 1, 1, 1};
constexpr WindowShape kStrided3x3{3, 3, 2, 1, 1, 1, 0, 1, 1, 2};
constexpr WindowShape kDilated3x3{3, 3, 1, 1, 2, 3, 4, 9, 2, 8};
/// No two of its sides are alike, so that a kernel cannot mix them up unseen.
constexpr WindowShape kLopsided{3, 2, 1, 2, 2, 3, 2, 1, 1, 2};
/// More taps than the work-items that may share them.
constexpr WindowShape kWide{6, 6, 3, 3, 1, 1, 1, 1, 1, 1};

struct Epilogue {
  Activation activation = kIdentity;
  Interval bias{};
  bool has_addend = false;
  bool is_aligned = true;  ///< The target and the addend.
  int space = kArena;      ///< Of the target.
  /// For an 8-bit step whose sums become floats, the bytes of an element of its target.
  int dequantised_bytes = 0;
};

constexpr Epilogue kResidual{.activation = {kClamp, -1.5F, 1.25F}, .has_addend = true};

/// Over an image of N, H, W, C. The last window may reach beyond the padding, as with `ceil_mode`.
Window window_over(const View& image, const WindowShape& s) {
  const auto height = static_cast<int>(image.dims[1]);
  const auto width = static_cast<int>(image.dims[2]);
  const auto places = [](int padded, int taps, int dilation, int stride) {
    return make_divisor(divide_up(padded - (taps - 1) * dilation - 1, stride) + 1);
  };
  return {
      .height = height,
      .width = width,
      .output_height =
          places(height + s.pad_top + s.pad_bottom, s.height, s.dilation_y, s.stride_y),
      .output_width = places(width + s.pad_left + s.pad_right, s.width, s.dilation_x, s.stride_x),
      .kernel_height = s.height,
      .kernel_width = make_divisor(s.width),
      .stride_y = s.stride_y,
      .stride_x = s.stride_x,
      .dilation_y = s.dilation_y,
      .dilation_x = s.dilation_x,
      .pad_top = s.pad_top,
      .pad_left = s.pad_left,
      .pad_bottom = s.pad_bottom,
      .pad_right = s.pad_right};
}

class ImageSteps {
 public:
  explicit ImageSteps(Sample& sample)
      : sample_(sample), steps_(sample.steps), kernel_(sample.kernel) {}

  void add_products() {
    const Tile& tile = *kernel_.tile;
    const int chunk = tile.chunk();
    const auto pixels = [&](std::int64_t count, std::int64_t channels) {
      return image({1, divide_up(count, 3), 3, round_up(channels, chunk)});
    };
    // Four tiles, three of them cut short.
    Epilogue ragged = kResidual;
    ragged.is_aligned = !kernel_.general;
    convolve(image({2, divide_up(tile.rows + 1, 6) + 1, 5, chunk}), kLopsided,
             tile.columns + (kernel_.general ? 3 : 4), ragged);
    // One tile, whose depth goes round the stages and ends inside one.
    const int depth = (std::max(tile.stages, 2) + 1) * tile.depth + chunk;
    const int taps = kernel_.with_depthwise ? 1 : 9;
    const View deep = pixels(tile.rows - 2, divide_up(depth, taps));
    convolve(deep, kPadded3x3, tile.columns, kResidual);
    convolve(pixels(6, 2 * chunk), kPointwise, 4, {.space = kOutput}, 2, kArena);
    convolve(pixels(3, chunk), kPointwise, 4,
             {.is_aligned = !kernel_.general, .space = kWideArena});
    if (kernel_.with_pooling || kernel_.chained) add_small_pools();
    if (kernel_.with_split) {
      sample_.next_level(3);
      convolve(deep, kPadded3x3, tile.columns + 8, ragged);
      convolve(pixels(6, chunk), kPointwise, 4, {});
    }
    sample_.next_level();
    if (kernel_.chained) add_dependent_levels();
    for (const Epilogue& epilogue : curves())
      convolve(pixels(3, chunk), kPointwise, kernel_.bytes ? 8 : 4, epilogue);
    if (sample_.levels.back().batch.empty()) sample_.levels.pop_back();
  }

  void add_pools() {
    pool(filling_image(), kPadded3x3, kMaxPool);
    add_small_pools();
    for (const int operation : {kMaxPool, kAveragePool, kPaddedAveragePool}) {
      const Epilogue odd{.is_aligned = !kernel_.general, .space = kOutput};
      pool(odd_image(), kernel_.strips ? kStrided3x3 : kWide, operation, odd);
    }
  }

  void add_depthwise() {
    // In strips, these have the kernel's side.
    const auto square = [&](WindowShape shape) {
      shape.height = shape.width = kernel_.strip_side;
      if (kernel_.strip_side == kAnyStripSide) shape.width = 6;
      shape.pad_top += shape.height - 3;
      shape.pad_right += shape.width - 3;
      return shape;
    };
    depthwise(filling_image(), square(kPadded3x3), kResidual);
    Epilogue odd = kResidual;
    odd.is_aligned = !kernel_.general;
    depthwise(odd_image(), square(kStrided3x3), odd, kArena);
    depthwise(odd_image(), kernel_.strips ? square(kDilated3x3) : kLopsided, {.space = kOutput});
    depthwise(image({1, 2, 3, 4}), square(kPadded3x3), {.space = kWideArena});
    for (const Epilogue& epilogue : curves())
      depthwise(image({1, 1, 2, 4}), square(kPadded3x3), epilogue);
  }

  void add_winograd_input() {
    const View source = image({2, 6, 9, 4 * (kernel_.threads / 48 + 1)});
    Step step = windowed(Kind::kWinogradIn, source, {6, 6, 4, 4, 1, 1, 1, 2, 1, 0}, source.dims[3]);
    const View target = sample_.tensor(kArena, {36, step.job.rows, step.job.columns});
    steps_.bind(step, kTarget, target, target.strides[1], target.strides[0]);
    sample_.add(step);
  }

  void add_winograd_output() {
    winograd_output({2, 6, 9, 4 * (kernel_.threads / 48 + 1)}, kResidual);
    winograd_output({1, 5, 3, 3}, {.is_aligned = false, .space = kOutput});
    for (const Epilogue& epilogue : curves()) winograd_output({1, 2, 2, 4}, epilogue);
  }

  void add_bytes() {
    for (const int type : {kUint8, kInt8}) {
      const bool is_signed = type == kInt8;
      const Interval values = is_signed ? Interval{-128, 128} : Interval{0, 256};
      const auto bytes = [&](const Dims& dims) {
        return sample_.tensor(is_signed ? kInput : kArena, dims, values, type);
      };
      const std::int64_t height = is_signed ? 4 : kernel_.threads / 8 + 4;
      quantised(bytes({2, height, 5, 14}), kLopsided, kConvolve, type);
      quantised(bytes({1, 3, 2, 8}), kPointwise, kConvolve, kInt32);
      for (const int operation : {kDepthwise, kAveragePool, kPaddedAveragePool}) {
        quantised(bytes({1, 4, 5, 7}), is_signed ? kStrided3x3 : kLopsided, operation, type);
      }
    }
  }

 private:
  bool uses_matrix_units() const { return kernel_.tile->engine == Engine::kMatrix; }

  /// Some channels of a wider image, as a part of a concatenation is.
  View image(const Dims& dims, bool is_aligned = true, int space = kArena) {
    Dims wider = dims;
    if (kernel_.bytes) {
      // Only a target may be unaligned, and only it leaves the arena.
      wider[3] = round_up(dims[3], 16) + 16;
      const int type = ++images_ % 3 == 0 ? kInt8 : kUint8;
      const Interval values = type == kInt8 ? Interval{-128, 128} : Interval{0, 256};
      return sample_.tensor(space, wider, values, type).sliced(3, is_aligned ? 16 : 1, dims[3]);
    }
    wider[3] = is_aligned ? round_up(dims[3], 8) + 8 : dims[3] + 2;
    return sample_.tensor(space, wider).sliced(3, is_aligned ? 8 : 1, dims[3]);
  }

  /// Enough for more than one work-group of pooling or of a depthwise convolution.
  View filling_image() {
    const int items = kernel_.threads / kernel_.lanes * (kernel_.strips ? kStripPixels : 1);
    return image({2, 4, 7, 4 * (items / 56 + 1)});
  }

  View odd_image() {
    return image({1, 6, 6, kernel_.general ? 7 : 8}, !kernel_.general || kernel_.bytes);
  }

  /// One for each activation, and each form of result, that only a general or gated kernel has.
  std::vector<Epilogue> curves() const {
    std::vector<Epilogue> list;
    for (const auto& [activation, domain] : function_samples(true)) {
      Step step(Kind::kProduct);
      step.job.activation = activation;
      const bool has_it = kernel_.gated
                              ? step.is_gated() && (code_needed(step) & kernel_.omitted) == 0
                              : kernel_.general && !kernel_.bytes;
      if (has_it && activation.kind != kClamp) list.push_back({activation, domain});
    }
    if (!kernel_.bytes) return list;
    if (kernel_.gated || kernel_.general) list.insert(list.end(), 3, kResidual);
    for (int i = 0; i < std::ssize(list); ++i) list[i].dequantised_bytes = 1 << i % 3;
    return list;
  }

  Step windowed(Kind kind, const View& source, const WindowShape& shape, std::int64_t columns,
                int groups = 1) const {
    Step step(kind);
    step.bytes = kernel_.bytes;
    Job& job = step.job;
    job.types[kSource] = steps_.type(source);
    job.window = window_over(source, shape);
    job.batches = groups;
    job.rows = static_cast<int>(source.dims[0]) * job.window.output_height.value *
               job.window.output_width.value;
    job.columns = static_cast<int>(columns);
    job.depth = shape.height * shape.width;
    job.channels = make_divisor(source.dims[3] / groups);
    steps_.bind(step, kSource, source, source.strides[2], groups > 1 ? job.channels.value : 0);
    return step;
  }

  static Dims result_of(const Step& step, const View& source) {
    const Job& job = step.job;
    return {source.dims[0], job.window.output_height.value, job.window.output_width.value,
            job.batches * job.columns};
  }

  /// Adds the step, and returns its result.
  View finish(Step& step, const Dims& dims, const Epilogue& epilogue) {
    Job& job = step.job;
    const auto bind_image = [&](int role, int space) {
      View view = image(dims, epilogue.is_aligned || (step.bytes && role == kAddend), space);
      if (const int bytes = epilogue.dequantised_bytes) {
        const int type = bytes == 1 && role == kTarget ? kUint8 : kFloat;
        view = bytes == 2 ? sample_.halves(dims) : sample_.tensor(kArena, dims, {}, type);
      }
      // A maximum keeps its type, and the wide target of a sum is int32.
      while (step.bytes && job.operation == kMaxPool && steps_.type(view) != job.types[kSource])
        view = image(dims, epilogue.is_aligned, space);
      if (step.bytes && space == kWideArena && kernel_.general && step.kind != Kind::kPool)
        view = sample_.tensor(kArena, dims, {}, kInt32);
      job.types[role] = steps_.type(view);
      steps_.bind(step, role, view, view.strides[2], job.batches > 1 ? job.columns : 0);
      return view;
    };
    if (step.kind != Kind::kPool && !step.bytes) {
      const std::int64_t pitch = round_up(job.columns, 4);
      steps_.bind(step, kBias, sample_.tensor(kConstants, {job.batches, pitch}, epilogue.bias), 1,
                  pitch);
      job.activation = epilogue.activation;
    }
    const bool dequantises = epilogue.dequantised_bytes > 0;
    if (epilogue.has_addend && !(dequantises && step.kind == Kind::kDepthwise))
      bind_image(kAddend, kArena);
    View target = bind_image(kTarget, epilogue.space);
    if (dequantises) {
      job.prologue = kDequantize;
      job.activation = epilogue.activation;
      job.zeros[kSource] = job.types[kSource] == kUint8 ? 120 : -3;
      bind_byte_columns(step, 2e-5);
      if (job.types[kTarget] != kFloat) step.quantise(kUint8, 0.011F, 100);
    } else if (step.bytes) {
      quantise(step);
    }
    sample_.add(step);
    return target;
  }

  /// Gives an 8-bit step its zero points and its table.
  void quantise(Step& step) {
    Job& job = step.job;
    if (job.operation == kMaxPool) return;
    for (const int role : {kSource, kAddend, kTarget})
      job.zeros[role] = job.types[role] == kUint8 ? 120 + role : job.types[role] == kInt8 ? -3 : 0;
    job.zeros[kWeights] = 9;
    job.activation = {kClamp, -100, 110};
    job.tap_activation = {kClamp, -90, 105};
    job.alpha = 70;
    job.beta = 45;
    job.gamma = 0x1p-7F;
    if (step.kind == Kind::kPool) {
      return steps_.bind(step, kScales, sample_.tensor(kConstants, {job.depth + 1}, {0.1, 0.3}), 0);
    }
    if (job.types[kTarget] != kInt32 && images_ % 2 == 0)
      steps_.bind(step, kScales, sample_.tensor(kConstants, {256}, {-100, 100}, kInt32), 0);
    bind_byte_columns(step, 1e-3);
  }

  void bind_byte_columns(Step& step, double scale) {
    const Job& job = step.job;
    const auto quads = static_cast<int>(divide_up(job.columns, 4));
    const bool is_shifted = step.for_matrix_units && job.types[kSource] == kUint8;
    const Operand& weights = job.operands[kWeights];
    std::vector<ByteColumns> table(static_cast<std::size_t>(job.batches) * quads);
    for (int i = 0; i < 4 * std::ssize(table); ++i) {
      ByteColumns& entry = table[i / 4];
      entry.unshifted_biases[i % 4] = entry.biases[i % 4] = i * 977 % 9000 - 4500;
      entry.multipliers[i % 4] = static_cast<float>((5 + i % 7) * scale / std::sqrt(job.depth));
      entry.float_biases[i % 4] = static_cast<float>(i % 5 - 2) / 4;
      for (int k = 0; is_shifted && k < job.depth; ++k) {
        const double weight = read_element(sample_.memory, steps_.storages[step.storages[kWeights]],
                                           weights.offset + i * weights.pitch + k);
        entry.unshifted_biases[i % 4] -= 128 * static_cast<int>(weight);
      }
    }
    steps_.bind(step, kBias, sample_.table(std::as_bytes(std::span(table))), 4, 16 * quads);
  }

  void bind_taps(Step& step, int space) {
    const Window& window = step.job.window;
    const std::int64_t pitch = round_up(step.job.channels.value, 4);
    const Dims dims{window.kernel_height * window.kernel_width.value, pitch};
    if (step.bytes) {
      std::vector<float> taps(product(dims));
      for (int i = 0; i < std::ssize(taps); ++i) taps[i] = static_cast<float>(i * 89 % 301 - 150);
      return steps_.bind(step, kTaps, sample_.table(std::as_bytes(std::span(taps))), pitch);
    }
    steps_.bind(step, kTaps, sample_.weights(space, dims, {-0.5, 0.5}), pitch);
  }

  View convolve(const View& source, WindowShape shape, int columns, const Epilogue& epilogue,
                int groups = 1, int weight_space = kConstants) {
    if (kernel_.weight_image) weight_space = kConstants;
    if (kernel_.with_depthwise) {
      shape = shape.stride_x == 1 ? kPadded3x3 : WindowShape{3, 3, 1, 2, 2, 1, 2, 0, 1, 2};
      groups = 1;
    }
    Step step = windowed(Kind::kProduct, source, shape, columns, groups);
    Job& job = step.job;
    job.operation = kConvolve;
    job.depth = job.channels.value * (kernel_.with_depthwise ? 1 : job.depth);
    step.for_matrix_units = uses_matrix_units();
    if (kernel_.with_depthwise) {
      bind_taps(step, kConstants);
      steps_.bind(step, kTapBias, sample_.tensor(kConstants, {job.depth}), 1);
      job.tap_activation = {kClamp, -0.75F, 1};
    }
    const std::int64_t padded = round_up(columns, 4);
    const double size = 1 / std::sqrt(job.depth);
    // As if the weights had zero points.
    if (step.bytes && shape.width == 2) job.depth *= 2;
    const Dims dims{groups, job.depth, padded};
    steps_.bind(step, kWeights,
                step.bytes ? sample_.tensor(kConstants, dims, {-128, 128}, kInt8)
                           : sample_.weights(weight_space, dims, {-size, size}),
                step.for_matrix_units ? job.depth : padded, job.depth * padded);
    return finish(step, result_of(step, source), epilogue);
  }

  View pool(const View& source, const WindowShape& shape, int operation,
            const Epilogue& epilogue = {}) {
    Step step = windowed(Kind::kPool, source, shape, source.dims[3]);
    step.job.operation = operation;
    return finish(step, result_of(step, source), epilogue);
  }

  View depthwise(const View& source, const WindowShape& shape, const Epilogue& epilogue,
                 int tap_space = kConstants) {
    Step step = windowed(Kind::kDepthwise, source, shape, source.dims[3]);
    step.job.operation = kDepthwise;
    bind_taps(step, tap_space);
    return finish(step, result_of(step, source), epilogue);
  }

  void add_small_pools() {
    const WindowShape& other = kernel_.strips ? kStrided3x3 : kLopsided;
    pool(odd_image(), other, kMaxPool, {.is_aligned = !kernel_.general});
    const View wide = image({1, 4, 6, 4}, true, kernel_.general ? kWideArena : kArena);
    pool(wide, kPadded3x3, kAveragePool, {.space = kWideArena});
    pool(image({1, 4, 6, 4}), other, kPaddedAveragePool);
  }

  /// Each reads what the one before wrote, in the same launch.
  void add_dependent_levels() {
    const Tile& tile = *kernel_.tile;
    View x = convolve(image({1, tile.rows / 6 + 1, 6, 16}), kPointwise, 16, {});
    sample_.next_level();
    x = depthwise(x, kPadded3x3, kResidual);
    sample_.next_level();
    if (kernel_.bytes) x = combine_bytes(combine_bytes(x, kByteSum), kByteProduct);
    x = pool(x, kStrided3x3, kMaxPool);
    sample_.next_level(kernel_.with_split ? 2 : 1);
    x = convolve(x, kPadded3x3, 8, kResidual);
    sample_.next_level();
    for (const int operation : {kAveragePool, kMaxPool})
      pool(x, {3, 11, 1, 1, 1, 1, 1, 3, 1, 3}, operation, {.space = kOutput});
    sample_.next_level();
  }

  /// With one number for each channel, as a level of its own.
  View combine_bytes(const View& x, int operation) {
    const View gates = image({1, 1, 1, x.dims[3]}).broadcast(x.dims);
    View target = image(x.dims);
    Step step = steps_.walk(Kind::kByteMap, {x, gates}, target, 3);
    Job& job = step.job;
    job.operation = operation;
    for (const int role : {kSource, kWeights, kTarget})
      job.zeros[role] = job.types[role] == kUint8 ? 120 + role : role - 3;
    job.activation = {kClamp, -100, 110};
    job.alpha = 70;
    job.beta = 45;
    job.gamma = 0x1p-7F;
    sample_.add(step);
    sample_.next_level();
    return target;
  }

  void winograd_output(const Dims& dims, const Epilogue& epilogue) {
    Step step(Kind::kWinogradOut);
    Job& job = step.job;
    job.window = window_over(View::dense(-1, dims), {4, 4, 4, 4});
    job.window.output_height = make_divisor(divide_up(dims[1], 4));
    job.window.output_width = make_divisor(divide_up(dims[2], 4));
    job.rows =
        static_cast<int>(dims[0]) * job.window.output_height.value * job.window.output_width.value;
    job.columns = static_cast<int>(dims[3]);
    const View products =
        sample_.tensor(kArena, {36, job.rows, round_up(job.columns, 4)}, {-0.02, 0.02});
    steps_.bind(step, kSource, products, products.strides[1], products.strides[0]);
    finish(step, dims, epilogue);
  }

  void quantised(const View& source, const WindowShape& shape, int operation, int target_type) {
    const bool multiplies = operation == kConvolve;
    const int groups = multiplies ? 2 : 1;
    Step step = windowed(Kind::kBytes, source, shape, multiplies ? 7 : source.dims[3], groups);
    Job& job = step.job;
    job.operation = operation;
    job.types[kTarget] = target_type;
    const int channels = groups * job.columns;
    if (multiplies || operation == kDepthwise) {
      const Dims dims{groups, job.depth * (multiplies ? job.channels.value : 1), job.columns};
      const View weights = sample_.tensor(kConstants, dims, {-128, 128}, kInt8);
      steps_.bind(step, kWeights, weights, job.columns, weights.strides[0]);
      job.types[kWeights] = kInt8;
      steps_.bind(step, kBias, sample_.tensor(kConstants, {channels}, {-9000, 9000}, kInt32), 1,
                  job.columns);
      std::vector<Scale> scales(channels);
      for (int i = 0; i < channels; ++i) scales[i] = {(8 + i) * 0x1p-13F, 0, i % 5 - 2};
      steps_.bind(step, kScales, sample_.table(std::as_bytes(std::span(scales))), 0, job.columns);
    } else {
      steps_.bind(step, kScales, sample_.tensor(kConstants, {job.depth + 1}, {0.1, 0.3}), 0);
    }
    job.zeros[kSource] = job.types[kSource] == kUint8 ? 120 : -3;
    job.zeros[kTarget] = target_type == kUint8 ? 130 : target_type == kInt8 ? 5 : 0;
    job.activation = {kClamp, -100, 110};
    const View target = sample_.tensor(target_type == kUint8 ? kArena : kOutput,
                                       {job.rows, channels + 1}, {0, 100}, target_type);
    steps_.bind(step, kTarget, target, channels + 1, job.columns);
    sample_.add(step);
  }

  Sample& sample_;
  const Steps& steps_;
  const Kernel& kernel_;
  int images_ = 0;
};

}  // namespace

void add_image_steps(Sample& sample) {
  ImageSteps steps(sample);
  switch (sample.kernel.kind) {
    case Kind::kProduct: return steps.add_products();
    case Kind::kPool: return steps.add_pools();
    case Kind::kDepthwise: return steps.add_depthwise();
    case Kind::kWinogradIn: return steps.add_winograd_input();
    case Kind::kWinogradOut: return steps.add_winograd_output();
    case Kind::kBytes: return steps.add_bytes();
    default: return;
  }
}

}  // namespace tandem::gpu
