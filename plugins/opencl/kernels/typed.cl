// Operands that are not floats. Their offsets count their own elements.

INLINE global const void* elements_of(Memory m, JobRef job, int role) {
  return job->operands[role].space == kArena ? (global const void*)m.source
                                             : (global const void*)floats_of(m, job, role);
}

INLINE global void* target_elements(Memory m, JobRef job) { return target_floats(m, job); }

INLINE int requantise(JobRef job, float sum, float multiplier) {
  const float steps = clamp(sum * multiplier, job->activation.alpha, job->activation.beta);
  return convert_int_rte(steps) + job->zeros[kTarget];
}
