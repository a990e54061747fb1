"""The threads that wait for submitted requests.

A ThreadPoolExecutor takes no work once the main thread has ended, although other threads live on.
"""

import atexit
import os
import queue
import threading
import time
from collections.abc import Callable

IDLE_SECONDS = 5
EXIT_POLL_SECONDS = 0.02
THREAD_NAME = "tandem-waiter"


def try_to_start(target: Callable[[], None], daemon: bool) -> bool:
    try:
        threading.Thread(target=target, name=THREAD_NAME, daemon=daemon).start()
    except RuntimeError:  # Python 3.12 and later start no thread from an exit handler.
        return False
    return True


class Waiters:
    """Each job gets a thread at once. The runtime bounds how many requests are in flight."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], None], bool]] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._idle = 0
        self._awaited = 0
        self._holds_exit = False

    def start(self, job: Callable[[], None]) -> None:
        """The job must not raise. Exit waits for it, unless it comes from a daemon thread."""
        caller = threading.current_thread()
        # A future's callback may submit more, but must not hold up the exit for ever.
        is_awaited = not caller.daemon or (
            caller.name == THREAD_NAME and threading.main_thread().is_alive()
        )
        with self._changed:
            self._awaited += is_awaited
            self._jobs.put((job, is_awaited))
            if is_awaited and not self._holds_exit:
                self._holds_exit = try_to_start(self._hold_exit, daemon=False)
            if self._idle:
                self._idle -= 1
                return
        if try_to_start(self._serve, daemon=True):
            return
        try:
            self._run(*self._jobs.get_nowait())
        except queue.Empty:  # A thread that had just counted itself idle took the job.
            with self._changed:
                self._idle -= 1

    def finish(self) -> None:
        """Waits for the requests that exit handlers submitted."""
        with self._changed:
            self._changed.wait_for(lambda: self._awaited == 0)

    def _hold_exit(self) -> None:
        """Python joins this thread before any exit handler can close what a callback needs."""
        while True:
            time.sleep(EXIT_POLL_SECONDS)
            with self._changed:
                if self._awaited == 0:
                    self._holds_exit = False
                    return

    def _serve(self) -> None:
        while True:
            try:
                self._run(*self._jobs.get(timeout=IDLE_SECONDS))
            except queue.Empty:
                with self._changed:
                    if self._idle:
                        self._idle -= 1
                        return
            else:
                with self._changed:
                    self._idle += 1

    def _run(self, job: Callable[[], None], is_awaited: bool) -> None:
        try:
            job()
        finally:
            with self._changed:
                self._awaited -= is_awaited
                self._changed.notify_all()


waiters = Waiters()
atexit.register(waiters.finish)
os.register_at_fork(after_in_child=waiters.reset)
