// A message-passing litmus test of chain.kernel. Each level is one job of `rows` work-groups. Its
// invocations each read chunks that other work-groups of the level before wrote, and expect the
// message `depth` in them. Then they write the message `columns`, over the one before last.
// The output counts the work-groups that ran, and the stale reads.
#include "chain.kernel"

// In each of the widths that a chain's loads have.
int count_other_than(int message) {
  int count = 0;
  UNROLL for (int i = 0; i < 6; ++i) {
    const int writer = modulo(group + 1 + 37 * i + job.columns, job.rows);
    const int at = job.operands[kSource].offset + writer * THREADS + THREADS - 1 - thread;
    const uint word = i % 3 == 0   ? Chunks(launch.arena).at[at].w
                      : i % 3 == 1 ? Pairs(launch.arena).at[2 * at].y
                                   : Words(launch.arena).at[4 * at];
    count += int(word != message);
  }
  return count;
}

void work(Context cx) {
  // Reading too early leaves the old messages in any cache that would keep them.
  store_local(thread, vec4(count_other_than(job.depth)));
  await_level(cx);
  const int stale = count_other_than(job.depth);
  TargetChunks(launch.arena).at[job.operands[kTarget].offset + group * THREADS + thread] =
      uvec4(job.columns);
  report_done(cx);
  if (thread == 0) atomicAdd(TargetWords(launch.output_edge).at[0], 1u);
  // The early count is never negative, but its use here keeps its loads from being dropped.
  if (stale > 0 || load_local(THREADS - 1 - thread).x < 0) {
    atomicAdd(TargetWords(launch.output_edge).at[1], stale);
  }
}
