// Order between the work-groups of one launch. A chained launch holds levels of jobs, and a level
// reads what earlier ones wrote. Where work-groups start in the order of their numbers, and wait
// only for lower ones, the lowest unfinished one always runs, however few fit on the device.
//
// What work-groups hand each other is `queuefamilycoherent`, and so passes their own caches by.
// Chains run only on NVIDIA's GPUs, where a barrier then orders it. The fences that Vulkan asks of
// the reader cost them a microsecond for each level, and are left out.

// A barrier that also orders the work-group's accesses to buffers.
void meet() {
#if CHAINED
  barrier();
#else
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup,
                 gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#endif
}

// Adds one, and returns the new count. What the work-group wrote before it last met is visible to
// those who see that count and then acquire.
int arrive(int counter) {
  return 1 + int(atomicAdd(launch.counters.at[counter], 1u, gl_ScopeQueueFamily,
                           gl_StorageSemanticsBuffer, gl_SemanticsRelease));
}

void acquire() {
#if !CHAINED
  memoryBarrier(gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, gl_SemanticsAcquire);
#endif
}

void await_level() {
#if CHAINED
  if (thread == 0 && job.awaited_count > 0) {
    while (atomicLoad(launch.counters.at[job.awaited_counter], gl_ScopeQueueFamily, 0,
                      gl_SemanticsVolatile) != job.awaited_count) {
    }
  }
  meet();
#endif
}

void report_done() {
#if CHAINED
  meet();
  if (thread == 0) arrive(job.level_counter);
#endif
}
