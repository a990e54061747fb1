// The kernel of every program. A launch holds several jobs; a work-group finds its own and hands it
// to the program's work().

// A chain reads what it has written. If an address may come from a `restrict` pointer, NVIDIA's
// compiler takes the load as read-only, and moves it before the wait, even for the arena.
#if CHAINED
#define READ_ONLY
#else
#define READ_ONLY restrict
#endif

// Given the size, NVIDIA's assembler ignores the limit on registers. It may then spill some, to
// fit more work-groups that in a chain would only wait, or take so many that one warpgroup is alone.
#if PTX && (CHAINED || WARPGROUPS)
#define FIXED_SIZE
#else
#define FIXED_SIZE __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#endif

kernel FIXED_SIZE void run(
    global const float* READ_ONLY source, global float* target,
    global const float* READ_ONLY constants, TABLE_SPACE Job* table, int8 first_groups,
    global int* counters, global const float* READ_ONLY input, global float* output,
    uint runs TEXELS_PARAMETER) {
#if SM_90A
  LOCAL_MEMORY_FOR_SM_90A(chunks);
#elif LOCAL_BYTES
  local float4 chunks[LOCAL_BYTES / sizeof(float4)];
#else
  local float4* chunks = 0;
#endif
#ifdef ITEM_ROWS
  Quad accumulators[SUMS];
#else
  Quad* accumulators = 0;
#endif
#if IN_PARTS
  const int index = get_group_id(0) + get_global_offset(0) / THREADS;
#elif FEW_GROUPS
  // Each work-group does the work of many, whose number is in `runs`.
  for (int index = get_group_id(0); index < runs; index += get_num_groups(0)) {
  barrier(CLK_LOCAL_MEM_FENCE);
#else
  const int index = get_group_id(0);
#endif
  // s0 is where the launch's table starts in the buffer, counted in jobs.
  TABLE_SPACE Job* jobs = table + first_groups.s0;
#if CHAINED
  // The table ends with the job of each work-group, and s1 is the number of jobs.
  jobs += ((global const int*)(jobs + first_groups.s1))[index];
#else
  if (index >= first_groups.s1) {
    jobs += 1 + (index >= first_groups.s2) + (index >= first_groups.s3) +
            (index >= first_groups.s4) + (index >= first_groups.s5) + (index >= first_groups.s6) +
            (index >= first_groups.s7);
  }
#endif
#if LAZY_JOB
  Job* const copy = 0;
  const int first_group = jobs->first_group;
#else
  Job fields = *jobs;
#if JOB_IN_MEMORY
  // With the fields in registers, PoCL 6.0 ends the process on some kernels, since a pass of
  // LLVM 18 does not settle.
  Job* volatile copy = &fields;
#else
  Job* const copy = &fields;
#endif
  const int first_group = fields.first_group;
#endif
  // Told the range of the work-item's number, NVIDIA's compiler turns the additions in addresses
  // into bitwise operations, which loads cannot take as offsets.
  const Context cx = {source, target, constants,    input, output, counters, chunks, jobs, copy,
                      accumulators, index - first_group, get_local_id(0), runs};
  work(cx TEXELS);
#if FEW_GROUPS
  }
#endif
}
