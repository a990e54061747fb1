// ONNX's If, Loop, Scan, sequences and optionals.
#pragma once

#include <string_view>

#include "formats/onnx/layer.hpp"
#include "formats/onnx/stages.hpp"

namespace tandem::onnx {

// Steps that the rewrites below make. No operator of ONNX has a space in its name.
/// The size that all its inputs have along their `axes`.
constexpr const char* kScanLength = "Scan length";
/// These move an `axis` to the front and back from there, and may `reverse` it.
constexpr const char* kScanInput = "Scan input";
constexpr const char* kScanOutput = "Scan output";
/// SequenceAt, except that a tensor stands for each item.
constexpr const char* kMappedItem = "SequenceMap item";
/// Part `index` of a SplitToSequence.
constexpr const char* kSplitPart = "SplitToSequence part";
/// An attribute of a random operator: how many loops' turns follow its first input.
constexpr const char* kEnclosingLoops = "enclosing loops";

bool is_control_operator(const Node& node);
/// Throws if the numbers of inputs and outputs, the attributes or the subgraphs do not suit one of
/// those operators.
void check_control_node(const Node& node);

/// Writes each Scan and SequenceMap as a Loop. The nodes must have their names.
void rewrite_as_loops(Model& model);
/// Comes after that, and needs sorted nodes. The names of the nodes that it adds may be taken.
void unroll_control_flow(Model& model);
/// Comes after that. A Loop that only appends to a tensor then copies each part once.
void collect_appended_parts(Model& model);

/// Whether a Loop's body passes its condition on, so that only the number of turns ends it.
inline bool is_counted(const Model& body) { return body.outputs[0].name == body.inputs[1].name; }

/// Those that a graph can hold, and those that the host runs.
OperatorTable control_lowerings();
HostOperatorTable control_operators();
HostOperatorTable sequence_operators();

}  // namespace tandem::onnx
