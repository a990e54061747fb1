// Preloaded before Mesa's V3D shim, which stands for a Raspberry Pi 4 with an old kernel. It
// answers the driver's questions as a Raspberry Pi 5 with a recent one would, and accepts compute
// jobs.
#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <unistd.h>

// As Linux's v3d_drm.h has them.
struct Question {
  uint32_t parameter, padding;
  uint64_t answer;
};
enum { kHubIdent3 = 3, kCoreIdent0 = 4, kCoreIdent1 = 5, kSupportsTfu = 7, kSupportsCpuQueue = 12 };
static const unsigned kGetParameter = _IOWR('d', 0x44, struct Question);
enum { kSubmitCompute = 0x47, kWait = 0xC3 };

static uint64_t answer_to(uint32_t parameter) {
  switch (parameter) {
    case kHubIdent3: return 0x00000700;   // Revision 7.
    case kCoreIdent0: return 0x07443356;  // Major version 7.
    case kCoreIdent1: return 0x81001441;  // Minor version 1, and four slices of four processors.
    default: return parameter >= kSupportsTfu && parameter <= kSupportsCpuQueue;
  }
}

// The shim ends every wait at once, even if the driver's own thread has yet to submit the jobs. A
// program that then frees them would crash that thread, so it waits until the thread is quiet.
static void let_the_driver_catch_up(unsigned long request) {
  static atomic_uint calls_by_other_threads;
  if (gettid() != getpid()) {
    ++calls_by_other_threads;
  } else if (_IOC_TYPE(request) == 'd' && _IOC_NR(request) == kWait) {
    unsigned seen = 0;
    do {
      seen = calls_by_other_threads;
      usleep(100000);
    } while (seen != calls_by_other_threads);
  }
}

int ioctl(int file, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  struct Question* question = va_arg(rest, void*);
  va_end(rest);
  let_the_driver_catch_up(request);
  if ((unsigned)request == kGetParameter && question->parameter >= kHubIdent3) {
    question->answer = answer_to(question->parameter);
    return 0;
  }
  if (_IOC_TYPE(request) == 'd' && _IOC_NR(request) == kSubmitCompute) return 0;
  int (*next)(int, unsigned long, ...) = 0;
  *(void**)&next = dlsym(RTLD_NEXT, "ioctl");
  return next(file, request, question);
}
