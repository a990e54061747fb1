// Operands of any rank and strides, in any space.

// The offsets of a row in the three sources and the target. False if the row is padding.
INLINE bool find_row(Memory m, JobRef job, int row, int4* offsets) {
  *offsets = (int4)(job->operands[kSource].offset, job->operands[kWeights].offset,
                    job->operands[kAddend].offset, job->operands[kTarget].offset);
  bool filled = true;
  for (int i = 0; i < job->axis_count; ++i) {
    TABLE_SPACE Axis* axis = &m.table_entry->axes[i];
    const int index = peel(&row, axis->extent);
    filled &= index < axis->filled;
    *offsets += index * vload4(0, axis->strides);
  }
  return filled;
}

INLINE float load_float(Memory m, JobRef job, int role, int row_offset, int column) {
  const int at = row_offset + column * job->operands[role].pitch;
  if (job->operands[role].space == kArena) return load1(m.source + at);
  return floats_of(m, job, role)[at];
}

INLINE float load_source(Memory m, JobRef job, int row_offset, int column) {
  return load_float(m, job, kSource, row_offset, column);
}

INLINE float4 load_operand(Memory m, JobRef job, int role, int row_offset, int column) {
  const int stride = job->operands[role].pitch;
  const int at = row_offset + column * stride;
  const int count = job->filled_columns - column;
  const bool aligned = is_aligned(job, role);
  if (job->operands[role].space == kArena) {
    return load_stored(m.source + at, stride, count, aligned);
  }
  return load_floats(floats_of(m, job, role) + at, stride, count, aligned);
}
