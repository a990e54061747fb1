// Small copies and fills, a word for each invocation. A shader spares them the change of engine
// that a transfer command costs.
#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require

layout(local_size_x_id = 0) in;

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };

// As struct Move in shader.hpp.
layout(push_constant) uniform Move {
  uvec2 from;  // Zero for a fill.
  Words to;
  uint words, filling;
} move;

void main() {
  const uint at = gl_GlobalInvocationID.x;
  if (at >= move.words) return;
  move.to.at[at] = move.from == uvec2(0) ? move.filling : Words(move.from).at[at];
}
