// Preloaded before Mesa's shims, to answer two calls that they leave unanswered. Rusticl would
// crash without a fence as a file, and would take an unset count of an Adreno's faults for a reset.
#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

// As Linux's drm.h and msm_drm.h have them.
struct Export {
  uint32_t handle, flags;
  int32_t file;
};
struct QueueQuery {
  unsigned char* answer;
  uint32_t queue, parameter, bytes;
};
enum { kExportFence = 0xC1, kQueryQueue = 0x4C };

int ioctl(int file, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (_IOC_TYPE(request) == 'd' && _IOC_NR(request) == kExportFence) {
    struct Export* fence = argument;
    fence->file = eventfd(1, EFD_CLOEXEC);  // It is readable, as a signalled fence is.
    return fence->file < 0 ? -1 : 0;
  }
  if (_IOC_TYPE(request) == 'd' && _IOC_NR(request) == kQueryQueue) {
    const struct QueueQuery* query = argument;
    for (uint32_t i = 0; i < query->bytes; ++i) query->answer[i] = 0;
    return 0;
  }
  int (*next)(int, unsigned long, ...) = 0;
  *(void**)&next = dlsym(RTLD_NEXT, "ioctl");
  return next(file, request, argument);
}
