"""The number of threads, and Ctrl-C during a run."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runnel._library import Error, c


def set_threads(threads: int) -> None:
    """Sets how many threads compute at once in this process, callers included. 0 is one for each core."""
    if not 0 <= threads < 2**31:
        raise Error("INVALID_ARGUMENT", f"there cannot be {threads} threads; give 0 for the default")
    c.Runnel_SetThreads(threads)


def get_threads() -> int:
    return int(c.Runnel_Threads())


class _Watcher:
    """Python handles a signal only once a call into C returns, but writes its number to a descriptor at once.

    A thread that reads those cancels the main thread's step, and passes them on to the host's own descriptor.
    """

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.writer, False)
        self.hosts_descriptor = -1
        self.lock = threading.Lock()
        self.canceller: int | None = None
        threading.Thread(target=self._watch, name="runnel-ctrl-c", daemon=True).start()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.hosts_descriptor = signal.set_wakeup_fd(self.writer, warn_on_full_buffer=False)
        try:
            self.canceller = c.Runnel_NewCanceller()
            return function(*arguments)
        finally:
            signal.set_wakeup_fd(self.hosts_descriptor)
            with self.lock:
                canceller, self.canceller = self.canceller, None
                c.Runnel_DeleteCanceller(canceller)

    def _watch(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while numbers := os.read(self.reader, 256):
            with suppress(OSError):
                os.write(self.hosts_descriptor, numbers)
            # A handler of the host's own may not want the run to end.
            if signal.SIGINT in numbers and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                with self.lock:
                    c.Runnel_Cancel(self.canceller)


_watchers: list[_Watcher] = []
os.register_at_fork(after_in_child=_watchers.clear)


def interruptible(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`. On the main thread, Ctrl-C cancels its steps, and so KeyboardInterrupt comes soon."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    if not _watchers:
        _watchers.append(_Watcher())
    return _watchers[0].call(function, *arguments)
