// Evaluates an open graph's dimensions and guards for the inputs of one run.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/source.hpp"

namespace tandem::graph {

class SizeProgram;

/// The values of a graph's Dims in one run. The SizeProgram that gave it must outlive it.
class Sizes {
 public:
  /// Throws for a Dim that the graph did not have when the program was made.
  std::int64_t operator[](const Dim& dim) const;
  Shape shape_of(const Value& value) const;
  /// Writes the content of a hidden input.
  void fill(const Value& value, std::span<std::byte> content) const;
  /// The sizes of the open axes of the inputs, which decide all the others.
  std::span<const std::int64_t> symbols() const;

  bool operator==(const Sizes&) const = default;

 private:
  friend class SizeProgram;
  Sizes(const SizeProgram& program, Ints slots) : program_(&program), slots_(std::move(slots)) {}

  const SizeProgram* program_;
  Ints slots_;
};

/// A graph's expressions as a flat list of instructions. It is safe from several threads.
class SizeProgram {
 public:
  /// Holds for the graph as it is now. A later rewrite may add sizes and guards.
  explicit SizeProgram(const Graph& graph);
  /// For searching among sizes: just these guards.
  SizeProgram(const Symbols& symbols, std::vector<Guard> guards);
  SizeProgram(const SizeProgram&) = delete;
  SizeProgram& operator=(const SizeProgram&) = delete;

  /// Unset if the graph does not hold for these inputs of the caller. Types are not checked.
  std::optional<Sizes> evaluate(std::span<const Tensor> inputs) const;
  std::optional<Sizes> evaluate(std::span<const GivenInput> inputs) const;
  /// The reason for that, for the log.
  std::string why_not(std::span<const Tensor> inputs) const;
  /// Whether the guards hold when the symbols have these sizes.
  bool admits(const Ints& symbols) const;

 private:
  friend class Sizes;
  enum class Operation : std::uint8_t { kAdd, kMultiply, kDivide, kMin, kMax, kCall };
  struct Instruction {
    Operation operation;
    std::uint32_t result;
    std::uint32_t a;  ///< For kCall, an index into calls_.
    std::uint32_t b;
  };
  struct Call {
    Dim::Function function;
    std::vector<std::uint32_t> arguments;
  };

  void start(const Symbols& symbols, std::vector<Guard> guards);
  std::uint32_t compile(const Dim& dim);
  std::uint32_t emit(Operation operation, std::uint32_t a, std::uint32_t b);
  template <class Input>
  std::optional<Sizes> evaluate_for(std::span<const Input> inputs, std::string* reason) const;
  bool run(Ints& slots, std::string* reason) const;

  std::shared_ptr<const Symbols> symbols_;
  std::vector<Symbols::Input> inputs_;
  std::size_t symbol_count_ = 0;
  Ints start_;                          ///< The symbols' slots, then constants and results.
  std::vector<std::uint32_t> slot_of_;  ///< By an expression's id.
  std::vector<Instruction> instructions_;
  std::vector<Call> calls_;
  std::vector<Guard> guards_;
  std::vector<std::uint32_t> guarded_slots_;
  std::vector<std::uint32_t> element_counts_;
};

/// Visits each extent and each integer of an attribute that depends on the sizes.
void for_each_open_number(Graph& graph,
                          const std::function<void(std::int64_t&, const Dim&)>& visit);
/// Gives a graph, or a part extracted from it, these sizes as its shapes and attributes. Nothing is
/// reallocated, so pointers into the graph stay valid.
void resize(Graph& graph, const Sizes& sizes);
/// The same, and nothing stays open. The result keeps its hidden inputs, which are filled from the
/// open graph's values.
Graph fixed_at(Graph graph, const Sizes& sizes);

}  // namespace tandem::graph
