// Tells ThreadSanitizer of the ordering that TBB provides. The system's TBB is not instrumented, so
// the two files that use it are built without instrumentation and mark each hand-over instead. The
// task bodies stay checked, which suppressing TBB by name would undo.
#pragma once

#ifdef TANDEM_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace tandem {

/// What a thread did before handing over at `place` precedes what one does after taking over there.
inline void hand_over([[maybe_unused]] void* place) {
#ifdef TANDEM_THREAD_SANITIZER
  __tsan_release(place);
#endif
}

inline void take_over([[maybe_unused]] void* place) {
#ifdef TANDEM_THREAD_SANITIZER
  __tsan_acquire(place);
#endif
}

}  // namespace tandem
