// The descriptions of the operators that transformers are made of, for the operator table.
#pragma once

#include "graph/operators.hpp"

namespace tandem::graph {

Operator describe_attention();
Operator describe_dynamic_quantisation();
Operator describe_rms_normalisation();

}  // namespace tandem::graph
