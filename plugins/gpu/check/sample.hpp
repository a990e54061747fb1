// A small problem that one kernel computes, to show that the driver has compiled it rightly.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "gpu/workbench.hpp"

namespace tandem::gpu {

/// Raise it whenever the samples or their answers change, so that cached verdicts lapse.
constexpr int kSampleVersion = 13;

struct Interval {
  double low = -1;
  double high = 1;
};

/// Each tensor has a place of its own, among random numbers that must stay as they are. Its
/// storage tells only its space and type: a view's offset counts from the start of the space.
class Sample {
 public:
  explicit Sample(const Kernel& checked) : kernel(checked), steps(checked.half) {}

  /// Dense and random. Floats have the kernel's storage type only in kArena.
  View tensor(int space, const Dims& dims, Interval values = {}, int type = kFloat);
  /// In the kernel's storage type, whatever the space.
  View weights(int space, const Dims& dims, Interval values);
  /// In the arena, whatever the kernel's storage type.
  View halves(const Dims& dims) { return allocate({.element_bytes = 2}, dims, {}); }
  /// Constants of four bytes each.
  View table(std::span<const std::byte> content);

  /// Later steps may read the results of those so far. Their products are split so many ways.
  void next_level(int splits = 1) { levels.push_back({{}, splits}); }
  /// Leaves it out if the kernel omits its code. Its target then keeps its random numbers.
  void add(const Step& step);
  /// One launch for each level, or one in all if the kernel is chained.
  LaunchPlan plan() const;

  struct StepLevel {
    Batch batch;
    int splits = 1;
  };

  Kernel kernel;
  Steps steps;  ///< Holds only the storages.
  std::vector<StepLevel> levels{1};
  Spaces memory;

 private:
  View allocate(const Storage& storage, const Dims& dims, Interval values);

  std::minstd_rand random_;
};

double read_element(const Spaces& memory, const Storage& storage, std::int64_t index);

/// A function, and arguments that suit it.
struct FunctionSample {
  Activation function;
  Interval domain;
};

/// Each function that an epilogue has, or else each of the others.
std::vector<FunctionSample> function_samples(bool activations);

/// These add the steps for the sample's kernel, if it is of a kind that they know.
void add_image_steps(Sample& sample);
void add_element_steps(Sample& sample);
void add_attention_steps(Sample& sample);
void add_block_steps(Sample& sample);
void add_cache_steps(Sample& sample);
void add_excitation_steps(Sample& sample);

}  // namespace tandem::gpu
