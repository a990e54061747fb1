// Order between the work-groups of one launch. A chained launch holds levels of jobs, and a level
// reads what earlier ones wrote. Where work-groups start in the order of their numbers, and wait
// only for lower ones, the lowest unfinished one always runs, however few fit on the device.

const int kHandOver =
    gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible;

// A barrier that also orders the work-group's accesses to buffers.
void meet() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup,
                 gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, kHandOver);
}

// Adds one, and returns the new count. What the work-group wrote before it last met is then visible
// to those who see that count, and what earlier arrivals wrote is visible to it.
int arrive(int counter) {
  return 1 + int(atomicAdd(launch.counters.at[counter], 1u, gl_ScopeQueueFamily,
                           gl_StorageSemanticsBuffer, kHandOver));
}

void await_level() {
#if CHAINED
  if (thread == 0 && job.awaited_count > 0) {
    while (atomicLoad(launch.counters.at[job.awaited_counter], gl_ScopeQueueFamily, 0,
                      gl_SemanticsVolatile) != job.awaited_count) {
    }
    // Acquiring empties the cache of the work-groups beside this one, so it is done once.
    memoryBarrier(gl_ScopeQueueFamily, gl_StorageSemanticsBuffer,
                  gl_SemanticsAcquire | gl_SemanticsMakeVisible);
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
