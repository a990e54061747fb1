// Runs only where the driver takes a rewritten kernel, with much local memory.
#include "sm_90a.cl"

kernel void run(global float* data) {
  LOCAL_MEMORY_FOR_SM_90A(chunks);
  __asm__ volatile(ON_SM_90A "wgmma.fence.sync.aligned;" ::: "memory");
  chunks[get_local_id(0)] = 1;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (data) *data = chunks[get_global_offset(0)].x;
}
