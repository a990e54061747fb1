// Marks for the rewriting of a kernel's PTX, which for_sm_90a in kernel_source.hpp explains.

// Starts a line of assembly that is a comment until then.
#define ON_SM_90A "//sm_90a "

// The rewriting gives the array its true size. It also removes the exit, which spares the assembler
// its work on a kernel that will never run.
#define LOCAL_MEMORY_FOR_SM_90A(name)                 \
  local float4 name[2999] __attribute__((aligned(1024))); \
  __asm__ volatile("exit; //until sm_90a" ::: "memory")
