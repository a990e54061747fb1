// Two moments when threads and drivers cannot be trusted: after fork, and during exit.
#pragma once

#include <sys/types.h>

#include <memory>

namespace tandem {

/// Remembers the process that made it.
class ProcessCheck {
 public:
  ProcessCheck();
  /// Throws in a forked child, which has none of the threads that a run would wait for.
  void require_same_process() const;
  bool in_forked_child() const;

 private:
  pid_t owner_;
};

std::shared_ptr<void> hold_unless_stranded(std::shared_ptr<void> object);

/// The same object, but not destroyed in a forked child, or once exit has begun: by the time a
/// static lets go of it, a driver may have run its own destructors.
template <class T>
std::shared_ptr<T> abandon_at_exit(std::shared_ptr<T> object) {
  T* const address = object.get();
  return {hold_unless_stranded(std::move(object)), address};
}

}  // namespace tandem
