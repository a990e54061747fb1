// Orders the instructions of one step of a GEMM's inner loop, at compile time. A step multiplies
// several vectors of weights, one after the other, with a lane of each row of A. The loads for
// later vectors and for the next step go into the issue slots that the multiplications leave free.
#pragma once

#include <algorithm>
#include <cstddef>

#include "neon/issue.hpp"

namespace tandem::neon {

using std::size_t;

/// A step finds this many vectors of weights loaded, and its rows of A.
inline constexpr size_t kVectorsAhead = 2;
/// So many registers hold weights.
inline constexpr size_t kLiveVectors = 4;

enum class Act {
  kMultiply,  ///< Its index is the vector times the number of rows, plus the row.
  kAdvanceRows,
  kLoadRow,
  kFetchRow,  ///< Into a scalar register.
  kMoveRow,
  kLoadWeights,
  kLoadLow,
  kFetchHigh,
  kInsertHigh,
  kPrefetchPanel,
  kPrefetchNext,
  kAdvanceNext,
  kAdvancePanel,
};

struct Instruction {
  Act act;
  size_t index;
};

class StepPlan {
 public:
  consteval StepPlan(Issue issue, size_t rows, size_t vectors, bool loads_next) : rows_(rows) {
    list_tasks(issue, vectors, loads_next);
    for (size_t i = 0; i < rows * vectors; ++i) {
      if (i % rows == 0) finish_loading(i / rows);
      instructions[size++] = {Act::kMultiply, i};
      ++cycle_;
      fill_slots(issue, i + 1);
    }
    for (size_t i = 0; i < task_count_; ++i) {
      if (tasks_[i].instruction.act != Act::kPrefetchPanel) emit(tasks_[i]);
    }
  }

  constexpr size_t position_of(Act act) const {
    size_t i = 0;
    while (instructions[i].act != act) ++i;
    return i;
  }

  static constexpr size_t kMostInstructions = 128;
  Instruction instructions[kMostInstructions] = {};
  size_t size = 0;

 private:
  /// From a load or an addition to the use of its result.
  static constexpr size_t kLatency = 2;

  struct Task {
    Instruction instruction;
    size_t release;  ///< The multiplications that must come first, to free its register.
    size_t needs;    ///< So many tasks just before it in the list make its operands.
    size_t cycle;    ///< 0 until it is issued.
  };

  /// The most urgent come first.
  constexpr void list_tasks(Issue issue, size_t vectors, bool loads_next) {
    const auto add = [&](Act act, size_t index, size_t release = 0, size_t needs = 0) {
      tasks_[task_count_++] = {{act, index}, release, needs, 0};
    };
    add(Act::kAdvanceRows, 0);
    const size_t last_vector = (vectors - 1) * rows_;
    for (size_t i = 0; loads_next && i < rows_; ++i) {
      if (issue == Issue::kCortexA53) {
        // Two moves can share a cycle, and two loads cannot.
        add(Act::kFetchRow, i, last_vector - rows_ + i);
        add(Act::kMoveRow, i, last_vector + i + 1, 1);
      } else {
        add(Act::kLoadRow, i, last_vector + i + 1);
      }
    }
    for (size_t v = kVectorsAhead; v < vectors + (loads_next ? kVectorsAhead : 0); ++v) {
      const size_t release = v < kLiveVectors ? 0 : (v - kLiveVectors + 1) * rows_;
      if (issue == Issue::kOutOfOrder) {
        add(Act::kLoadWeights, v, release);
        continue;
      }
      add(Act::kFetchHigh, v, release - std::min(release, rows_));
      add(Act::kLoadLow, v, release);
      add(Act::kInsertHigh, v, release, 2);
    }
    add(Act::kAdvancePanel, 0, issue == Issue::kOutOfOrder ? vectors * rows_ : 0);
    add(Act::kPrefetchNext, 0);
    add(Act::kAdvanceNext, 0);
    constexpr size_t kVectorsPerLine = 4;
    for (size_t v = 0; issue != Issue::kOutOfOrder && v < vectors; v += kVectorsPerLine)
      add(Act::kPrefetchPanel, v);
  }

  constexpr void emit(Task& task) {
    if (task.cycle != 0) return;
    task.cycle = cycle_;
    instructions[size++] = task.instruction;
  }

  constexpr void finish_loading(size_t vector) {
    for (size_t i = 0; i < task_count_; ++i) {
      const auto [act, index] = tasks_[i].instruction;
      if (act >= Act::kLoadWeights && act <= Act::kInsertHigh && index == vector) emit(tasks_[i]);
    }
  }

  /// The first task from `i` on that can issue, or the number of tasks.
  template <class Fits>
  constexpr size_t find_ready(size_t multiplied, const Fits& fits, size_t i = 0) const {
    for (; i < task_count_; ++i) {
      const Task& task = tasks_[i];
      bool is_ready = task.cycle == 0 && task.release <= multiplied && fits(task.instruction.act);
      for (size_t j = i - task.needs; j < i; ++j)
        is_ready = is_ready && tasks_[j].cycle != 0 && tasks_[j].cycle + kLatency <= cycle_;
      if (is_ready) return i;
    }
    return task_count_;
  }

  template <class Fits>
  constexpr bool emit_first(size_t multiplied, const Fits& fits) {
    const size_t i = find_ready(multiplied, fits);
    if (i != task_count_) emit(tasks_[i]);
    return i != task_count_;
  }

  constexpr void fill_slots(Issue issue, size_t multiplied) {
    if (issue != Issue::kCortexA53) {
      const auto any = [](Act) { return true; };
      bool has_room = true;
      while (has_room) has_room = emit_first(multiplied, any) && issue == Issue::kOutOfOrder;
      return;
    }
    const auto moves = [](Act act) { return act == Act::kMoveRow || act == Act::kInsertHigh; };
    const auto loads = [](Act act) { return act == Act::kLoadLow; };
    emit_first(multiplied, [&](Act act) { return !moves(act) && !loads(act); });
    // A load would collide with a multiplication that is in its fourth cycle, so they come in
    // threes.
    constexpr size_t kGroup = 3;
    if (multiplied % kGroup != 0) return;
    ++cycle_;
    if (!emit_first(multiplied, loads)) {
      // A lone move waits for a partner, unless its vector is needed soon.
      const size_t first = find_ready(multiplied, moves);
      if (first == task_count_) return;
      const auto [act, index] = tasks_[first].instruction;
      const bool is_urgent = act == Act::kInsertHigh && index * rows_ < multiplied + 2 * kGroup;
      if (!is_urgent && find_ready(multiplied, moves, first + 1) == task_count_) return;
      emit(tasks_[first]);
    }
    emit_first(multiplied, moves);
  }

  size_t rows_;
  size_t cycle_ = 1;
  Task tasks_[kMostInstructions] = {};
  size_t task_count_ = 0;
};

}  // namespace tandem::neon
