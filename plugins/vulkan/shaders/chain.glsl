// Order between the work-groups of one launch. A chained launch holds levels of jobs, and a level
// reads what earlier ones wrote. Where work-groups start in the order of their numbers, and wait
// only for lower ones, the lowest unfinished one always runs, however few fit on the device.

// What work-groups hand each other is `queuefamilycoherent`, and so passes their own caches by.
// Vulkan's memory model still asks for an acquire fence, which costs NVIDIA's GPUs a tenth of a
// network's time. A chain leaves it out only on a driver that has passed litmus.comp without it.
layout(constant_id = 21) const bool SKIPS_ACQUIRE = false;

// A barrier that also orders the work-group's accesses to buffers.
void meet() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup,
                 gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Adds one, and returns the new count. What the work-group wrote before it last met is visible to
// those who see that count and then acquire.
int arrive(int counter) {
  return 1 + int(atomicAdd(launch.counters.at[counter], 1u, gl_ScopeQueueFamily,
                           gl_StorageSemanticsBuffer, gl_SemanticsRelease));
}

void acquire() {
  if (SKIPS_ACQUIRE) return;
  memoryBarrier(gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, gl_SemanticsAcquire);
}

void await_level() {
#if CHAINED
  if (thread == 0 && job.awaited_count > 0) {
    while (atomicLoad(launch.counters.at[job.awaited_counter], gl_ScopeQueueFamily, 0,
                      gl_SemanticsVolatile) != job.awaited_count) {
    }
    acquire();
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
