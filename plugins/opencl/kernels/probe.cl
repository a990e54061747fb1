// Builds only where the compiler takes each PTX instruction that the kernels use.

kernel void run(global uint* data) {
  local uint4 rows[32];
  const uint slot = (uint)(size_t)(rows + get_local_id(0));
  __asm__ volatile(
      "cp.async.ca.shared.global.L2::128B [%0], [%1], 16; cp.async.wait_all;" ::"r"(slot),
      "l"((ulong)data));
  uint a;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(a) : "r"(slot));
  float x = 0, y = 0, z = 0, w = 0;
  __asm__ volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
      : "+f"(x), "+f"(y), "+f"(z), "+f"(w)
      : "r"(a));
  data[0] = as_uint(x + y + z + w);
}
