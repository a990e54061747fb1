// Softmax along the columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "axes.glsl"
#include "lanes.glsl"

void main() {
  find_job();
  if (!take_row()) return;

  float largest = -kInfinity;
  for (int i = lane; i < job.columns; i += LANES) largest = max(largest, load_element(kSource, i));
  largest = across_lanes(kMaximum, largest);

  float sum = 0, excess = 0;
  for (int i = lane; i < job.columns; i += LANES) {
    add_compensated(sum, excess, exp(load_element(kSource, i) - largest));
  }
  sum = across_lanes(kAdd, sum);

  for (int i = lane; i < job.columns; i += LANES) {
    store_result(place(kTarget, i), exp(load_element(kSource, i) - largest) / sum);
  }
}
