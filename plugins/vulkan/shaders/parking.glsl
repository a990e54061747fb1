// While the sums need the registers, what only the epilogue reads waits in shared memory. A chained
// kernel then stays within the 128 that let two work-groups share a compute unit.

// Behind the stages; kParkedChunks in shader.cpp.
const int PARKED = STAGES * STAGE_CHUNKS;

void park(int at, int a, int b, int c, int d) { shared_chunks[PARKED + at] = uvec4(a, b, c, d); }
void park(int at, Operand o) { park(at, o.space, o.offset, o.pitch, o.batch_pitch); }

void unpark(int at, out int a, out int b, out int c, out int d) {
  const ivec4 chunk = ivec4(shared_chunks[PARKED + at]);
  a = chunk.x, b = chunk.y, c = chunk.z, d = chunk.w;
}
void unpark(int at, out Operand o) { unpark(at, o.space, o.offset, o.pitch, o.batch_pitch); }

void park_epilogue(Tile tile) {
  if (thread != 0) return;
  park(0, job.rows, job.columns, job.aligned, job.splits.value);
  park(1, job.first_counter, job.level_counter, job.operands[kPartials].offset, tile.index);
  park(2, tile.batch, tile.row, tile.column, tile.split);
  park(3, job.operands[kTarget]);
  store_local(PARKED + 4, vec4(job.activation.kind, job.activation.alpha, job.activation.beta, 0));
#if OPAQUE_SUMS || BYTES
  park(5, job.operands[kBias]);
  park(6, job.operands[kAddend]);
#endif
#if BYTES
  park(7, job.zeros[kWeights], job.zeros[kAddend], job.zeros[kTarget], job.types[kAddend]);
  store_local(PARKED + 8, vec4(job.alpha, job.beta, job.gamma, job.types[kTarget]));
  store_local(PARKED + 9, vec4(job.tap_activation.alpha, job.tap_activation.beta, job.prologue, 0));
  park(10, job.operands[kScales]);
#endif
}

void unpark_epilogue(inout Tile tile) {
  unpark(0, job.rows, job.columns, job.aligned, job.splits.value);
  unpark(1, job.first_counter, job.level_counter, job.operands[kPartials].offset, tile.index);
  unpark(2, tile.batch, tile.row, tile.column, tile.split);
  unpark(3, job.operands[kTarget]);
  const vec4 activation = load_local(PARKED + 4);
  job.activation = Activation(int(activation.x), activation.y, activation.z);
#if OPAQUE_SUMS || BYTES
  unpark(5, job.operands[kBias]);
  unpark(6, job.operands[kAddend]);
#endif
#if BYTES
  unpark(7, job.zeros[kWeights], job.zeros[kAddend], job.zeros[kTarget], job.types[kAddend]);
  const vec4 factors = load_local(PARKED + 8), bounds = load_local(PARKED + 9);
  job.alpha = factors.x, job.beta = factors.y, job.gamma = factors.z;
  job.types[kTarget] = int(factors.w);
  job.tap_activation = Activation(kClamp, bounds.x, bounds.y);
  job.prologue = int(bounds.z);
  unpark(10, job.operands[kScales]);
#endif
}
