// A short way to write a case of one node.
#pragma once

#include "check_plugin/cases/case.hpp"

namespace tandem::check {

struct CaseInput {
  Shape shape;
  Fill fill;
  bool is_constant = false;
  DataType type = DataType::kFloat32;
};

inline CaseInput in(const Shape& shape, const Fill& fill = {}) { return {shape, fill}; }
inline CaseInput fixed(const Shape& shape, const Fill& fill = {}) { return {shape, fill, true}; }
inline CaseInput typed(const Shape& shape, DataType type, const Fill& fill = {}) {
  return {shape, fill, false, type};
}

/// Adds cases of one node each.
struct Adder {
  Case& operator()(const std::string& name, const std::vector<CaseInput>& operands,
                   const Attributes& attributes = {}) const {
    Case& c = cases.emplace_back(op, name, accuracy);
    std::vector<ValueId> inputs;
    inputs.reserve(operands.size());
    for (const CaseInput& x : operands) {
      inputs.push_back(x.is_constant ? c.constant(x.shape, x.fill, x.type)
                                     : c.input(x.shape, x.fill, x.type));
    }
    return c.output(c.op(op, inputs, attributes));
  }

  Cases& cases;
  std::string op;
  Accuracy accuracy;
};

}  // namespace tandem::check
