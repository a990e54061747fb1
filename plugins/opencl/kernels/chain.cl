// Order between the work-groups of one launch. A chained launch holds levels of jobs, and a level
// reads what earlier ones wrote. Work-groups start in the order of their numbers and wait only for
// lower ones, so the lowest unfinished one always runs, however few fit on the device.

// Adds one, and returns the old count. What the work-group wrote before its last barrier is then
// visible to those who see the new count, and what earlier arrivals wrote is visible to it.
INLINE int arrive(global int* counter) {
#if PTX
  int before;
  __asm__ volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;"
                   : "=r"(before)
                   : "l"((ulong)counter)
                   : "memory");
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);
  const int before = atomic_inc(counter);
  mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
  return before;
}

INLINE uint acquire(global int* counter) {
#if PTX
  uint value;
  __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                   : "=r"(value)
                   : "l"((ulong)counter)
                   : "memory");
  return value;
#else
  return atomic_or(counter, 0);
#endif
}

// Counters are never reset: a level is complete when its own has risen by its size in every run.
INLINE void await_level(Memory m, JobRef job, int thread) {
#if CHAINED
  if (thread == 0 && job->awaited_count > 0) {
    global int* counter = m.counters + job->awaited_counter;
    const uint complete = m.run * job->awaited_count;
    // Acquiring empties the cache of the work-groups beside this one, so it is done once.
    while (*(volatile global uint*)counter != complete) {
    }
    acquire(counter);
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#endif
}

INLINE void report_done(Memory m, JobRef job, int thread) {
#if CHAINED
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (thread == 0) arrive(m.counters + job->level_counter);
#endif
}

// While it waits, each work-group brings its share of the job's weights into the shared cache.
INLINE void prefetch_weights(Memory m, JobRef job, int group, int thread) {
#if CHAINED && PTX
  global const char* weights = (global const char*)weights_of(m, job, kWeights);
  const int end = min((group + 1) * job->prefetched_lines, job->weight_lines);
  for (int line = group * job->prefetched_lines + thread; line < end; line += THREADS) {
    __asm__ volatile("prefetch.global.L2 [%0];" ::"l"((ulong)(weights + (size_t)line * 128)));
  }
#endif
}
