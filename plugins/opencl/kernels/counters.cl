// Barriers, and the counters and partial sums that work-groups hand each other.

INLINE void local_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE); }
INLINE void buffer_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }

INLINE void set_counter(Context cx, int index, int value) { cx.counters[index] = value; }
// True for the first to do so.
INLINE bool raise_flag(Context cx, int index) { return atomic_xchg(cx.counters + index, 1) == 0; }

// Acquiring empties the cache of the work-groups beside this one, so it is done only where needed.
#if FENCES
#define ARRIVAL "release"
#else
#define ARRIVAL "acq_rel"
#endif

// Adds one, and returns the new count. What the work-group wrote before its last barrier is visible
// to those who see that count and then acquire.
INLINE int arrive(Context cx, int index) {
#if PTX
  int before;
  __asm__ volatile("atom." ARRIVAL ".gpu.global.add.s32 %0, [%1], 1;"
                   : "=r"(before)
                   : "l"((ulong)(cx.counters + index))
                   : "memory");
#else
  mem_fence(CLK_GLOBAL_MEM_FENCE);
  const int before = atomic_inc(cx.counters + index);
  mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
  return before + 1;
}

// Without FENCES, arriving has done it.
INLINE void acquire_arrivals(void) {
#if FENCES
  __asm__ volatile("fence.acquire.gpu;" ::: "memory");
#endif
}

// A level's counter is never reset: it is complete when it has risen by `count` in every run.
INLINE void await_count(Context cx, int index, int count) {
  global int* counter = cx.counters + index;
  const uint complete = cx.run * count;
  while (*(volatile global uint*)counter != complete) {
  }
#if FENCES
  acquire_arrivals();
#elif PTX
  uint value;
  __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                   : "=r"(value)
                   : "l"((ulong)counter)
                   : "memory");
#else
  atomic_or(counter, 0);
#endif
}

INLINE Quad load_share(Context cx, int first, int at) {
  return INTO(Quad, cx.writable_arena, first)[at];
}
INLINE void store_share(Context cx, int first, int at, Quad v) {
  INTO(Quad, cx.writable_arena, first)[at] = v;
}
