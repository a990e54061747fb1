// Reductions and layer normalisation along the columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "axes.glsl"
#include "lanes.glsl"

float add_up() {
  float sum = 0, excess = 0;
  for (int i = lane; i < job.columns; i += LANES) {
    add_compensated(sum, excess, load_element(kSource, i));
  }
  return sum;
}

float fold_row(int operation) {
  float total = operation == kMinimum ? kInfinity : operation == kMaximum ? -kInfinity : 1;
  for (int i = lane; i < job.columns; i += LANES) {
    total = fold(operation, total, load_element(kSource, i));
  }
  return total;
}

void reduce(int operation) {
  float total = operation == kAdd || operation == kMean ? add_up() : fold_row(operation);
  total = across_lanes(operation, total);
  if (lane != 0) return;
  store_result(starts[kTarget], operation == kMean ? divide(total, job.columns) : total);
}

// `precise` forbids adding the two terms first, which would lose the second's digits.
float deviation(int column, float origin, float mean) {
  precise float result = load_element(kSource, column) - origin - mean;
  return result;
}

void normalise() {
  // Measuring from the first element keeps the digits of a row that lies far from zero.
  const float origin = load_element(kSource, 0);
  float sum = 0, excess = 0;
  for (int i = lane; i < job.columns; i += LANES) {
    add_compensated(sum, excess, deviation(i, origin, 0));
  }
  const float mean = across_lanes(kAdd, sum) / job.columns;

  float squares = 0;
  excess = 0;
  for (int i = lane; i < job.columns; i += LANES) {
    const float d = deviation(i, origin, mean);
    add_compensated(squares, excess, d * d);
  }
  const float factor = inversesqrt(across_lanes(kAdd, squares) / job.columns + job.gamma);

  for (int i = lane; i < job.columns; i += LANES) {
    float y = deviation(i, origin, mean) * factor;
    if (has(kWeights)) y *= load_element(kWeights, i);
    if (has(kAddend)) y += load_element(kAddend, i);
    store_result(place(kTarget, i), y);
  }
}

void main() {
  find_job();
  if (!take_row()) return;
  if (job.operation == kNormalise) {
    normalise();
  } else {
    reduce(job.operation);
  }
}
