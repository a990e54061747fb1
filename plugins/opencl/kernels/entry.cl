// The kernel of every program. A launch holds several independent jobs; a work-group finds its own
// and hands it to the program's work().

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void run(
    global const stored* restrict source, global stored* target,
    global const float* restrict constants, constant Job* jobs, int8 first_groups,
    global int* counters, global const float* restrict input, global float* output) {
#if LOCAL_BYTES
  local float4 shared[LOCAL_BYTES / 16];
#else
  local float4* shared = 0;
#endif
  const Memory m = {source, target, constants, input, output, counters, shared};
  const int group = get_group_id(0);
  const int index = (group >= first_groups.s1) + (group >= first_groups.s2) +
                    (group >= first_groups.s3) + (group >= first_groups.s4) +
                    (group >= first_groups.s5) + (group >= first_groups.s6) +
                    (group >= first_groups.s7);
  work(m, jobs + index, group - jobs[index].first_group, get_local_id(0));
}
