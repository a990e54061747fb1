// A launch holds several jobs; a work-group finds its own and hands it to the shader's work().

void main() {
  group = pushed.skipped_groups + int(gl_WorkGroupID.x);
#if CHAINED
  job_index = launch.owners.at[group];
#else
  job_index = 0;
  UNROLL for (int i = 1; i < kMaxJobsPerLevel; ++i) {
    job_index += int(group >= pushed.first_groups[i]);
  }
#endif
#if !LAZY_JOB
  job = JOB_IN_TABLE;
#endif
  group -= job.first_group;
#if MATRICES
  thread = int(gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID);
#else
  thread = int(gl_LocalInvocationID.x);
#endif
  work(0);
}
