// Operands of any rank and strides, in any space.

// Where the row starts in the three sources and the target.
ivec4 starts;

// False if the row is padding.
bool find_row(int row) {
  starts = ivec4(job.operands[kSource].offset, job.operands[kWeights].offset,
                 job.operands[kAddend].offset, job.operands[kTarget].offset);
  bool filled = true;
  for (int i = 0; i < job.axis_count; ++i) {
    const Axis axis = launch.jobs.at[job_index].axes[i];
    const int index = peel(row, axis.extent);
    filled = filled && index < axis.filled;
    starts += index * ivec4(axis.strides[0], axis.strides[1], axis.strides[2], axis.strides[3]);
  }
  return filled;
}

int place(int role, int column) { return starts[role] + column * job.operands[role].pitch; }

float load_element(int role, int column) {
  return load1(address_of(role), place(role, column), holds_halves(role));
}

// From the row that lies `distance` elements further on.
vec4 load_operand(int role, int distance, int column) {
  return load_columns(address_of(role), place(role, column) + distance, holds_halves(role),
                      job.operands[role].pitch, job.filled_columns - column, is_aligned(role));
}

void store_operand(int column, vec4 v) {
  store_results(place(kTarget, column), job.operands[kTarget].pitch, job.columns - column, v);
}
