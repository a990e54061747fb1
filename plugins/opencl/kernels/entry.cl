// The kernel of every program. A launch holds several jobs; a work-group finds its own and hands it
// to the program's work().

#if CHAINED
#define SOURCE_QUALIFIER
#else
#define SOURCE_QUALIFIER restrict
#endif

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void run(
    global const stored* SOURCE_QUALIFIER source, global stored* target,
    global const float* restrict constants, TABLE_SPACE Job* jobs, int8 first_groups,
    global int* counters, global const float* restrict input, global float* output, uint runs) {
#if LOCAL_BYTES
  local float4 shared[LOCAL_BYTES / 16];
#else
  local float4* shared = 0;
#endif
  const int group = get_group_id(0);
#if CHAINED
  // The table ends with the job of each work-group, and s0 is the number of jobs.
  jobs += ((global const int*)(jobs + first_groups.s0))[group];
#else
  if (group >= first_groups.s1) {
    jobs += 1 + (group >= first_groups.s2) + (group >= first_groups.s3) +
            (group >= first_groups.s4) + (group >= first_groups.s5) + (group >= first_groups.s6) +
            (group >= first_groups.s7);
  }
#endif
  const Job job = *jobs;
  const Memory m = {source, target, constants, input, output, counters, shared, jobs, runs};
  work(m, &job, group - job.first_group, get_local_id(0));
}
