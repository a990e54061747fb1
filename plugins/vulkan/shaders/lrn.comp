// Local response normalisation over `depth` neighbouring columns. An invocation takes one element.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "axes.glsl"

void main() {
  find_job();
  int row = group * THREADS + thread;
  const int column = peel(row, job.column_tiles);
  if (row >= job.rows) return;
  find_row(row);
  const int last = min(column + job.depth / 2, job.columns - 1);
  float squares = 0, excess = 0;
  for (int i = max(column - (job.depth - 1) / 2, 0); i <= last; ++i) {
    const float x = load_element(kSource, i);
    add_compensated(squares, excess, x * x);
  }
  const float factor = power(job.gamma + job.alpha * squares, -job.beta);
  store_result(place(kTarget, column), load_element(kSource, column) * factor);
}
