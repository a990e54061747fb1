// Barriers, and the counters and partial sums that work-groups hand each other.

void local_barrier() { barrier(); }

void set_counter(Context cx, int index, int value) { COUNTERS.at[index] = value; }
// True for the first to do so.
bool raise_flag(Context cx, int index) {
  return atomicExchange(COUNTERS.at[index], 1u) == 0;
}

#if BASIC
void buffer_barrier() {
  groupMemoryBarrier();
  barrier();
}

// Without the memory model, no plan has work-groups hand each other anything, but the code must
// compile. Its branch is then removed.
int arrive(Context cx, int index) { return 1 + int(atomicAdd(COUNTERS.at[index], 1u)); }
void acquire_arrivals() {}
void await_count(Context cx, int index, int count) {}
Quad load_share(Context cx, int first, int at) { return Quad(0); }
void store_share(Context cx, int first, int at, Quad v) {}
#else
void buffer_barrier() {
  controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup,
                 gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Adds one, and returns the new count. What the work-group wrote before its last barrier is visible
// to those who see that count and then acquire.
int arrive(Context cx, int index) {
  return 1 + int(atomicAdd(launch.counters.at[index], 1u, gl_ScopeQueueFamily,
                           gl_StorageSemanticsBuffer, gl_SemanticsRelease));
}

// What work-groups hand each other is `queuefamilycoherent`, and so passes their own caches by.
// Vulkan's memory model still asks for an acquire fence, which costs NVIDIA's GPUs a tenth of a
// network's time. A chain leaves it out only on a driver that has passed litmus.glsl without it.
void acquire_arrivals() {
  if (SKIPS_ACQUIRE) return;
  memoryBarrier(gl_ScopeQueueFamily, gl_StorageSemanticsBuffer, gl_SemanticsAcquire);
}

void await_count(Context cx, int index, int count) {
  while (atomicLoad(launch.counters.at[index], gl_ScopeQueueFamily, 0, gl_SemanticsVolatile) !=
         count) {
  }
  acquire_arrivals();
}

REFERENCE(16) buffer Shares { queuefamilycoherent Quad at[]; };

Quad load_share(Context cx, int first, int at) { return Shares(launch.arena).at[first + at]; }
void store_share(Context cx, int first, int at, Quad v) { Shares(launch.arena).at[first + at] = v; }
#endif
