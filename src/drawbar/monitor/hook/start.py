"""Owns the hook's thread, which must not be running when the process forks or shuts down.

Every Python process pays for this file, so the rest is loaded only in those that last half a
second, or that end with an exception.
"""

from __future__ import annotations

import _operator  # noqa: F401  (the unused ones are for the rest, which may import no more)
import _signal  # type: ignore[import-not-found]
import _socket  # noqa: F401
import atexit
import faulthandler  # noqa: F401
import gc  # noqa: F401
import itertools  # noqa: F401
import os
import sys
import time
from _thread import allocate_lock, get_ident, get_native_id, start_new_thread  # gevent patches them
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

ADDRESS = "DRAWBAR_MONITOR_SOCKET"
_FIRST_LOOK_SECONDS = 0.5
_RECONNECT_SECONDS = 2.0
_STOP_SECONDS = 2.0


class Hook:
    def __init__(self, address: str, read: Callable[[str], bytes]) -> None:
        self._address = address
        self._read = read
        self._observer: Any = None
        self._compiled: dict[str, CodeType] = {}  # each forked worker would do it again
        self._begin_process(is_forked=False)

    def _begin_process(self, is_forked: bool) -> None:
        self._pid = os.getpid()
        self._main = get_ident()
        self._is_forked = is_forked
        self._due = time.monotonic() + _FIRST_LOOK_SECONDS
        self._is_over = False
        self._forks = 0  # in progress, in any thread
        self._thread_id = 0
        self._stop = allocate_lock()  # released to stop the thread
        self._running = allocate_lock()  # held for as long as the thread runs

    def resume(self) -> None:
        if self._is_over or self._forks or not self._running.acquire(False):
            return
        self._stop.acquire(False)
        # The thread inherits the mask, so that it never takes a signal meant for the program.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        try:
            _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
            start_new_thread(self._run, ())
        except RuntimeError:  # no more threads are allowed
            self._running.release()
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def _run(self) -> None:
        try:
            self._thread_id = get_native_id()
            while not self._stop.acquire(True, max(0.001, self._due - time.monotonic())):
                observer = self._loaded()
                try:
                    pause = observer.look(self._thread_id)
                except ConnectionError:  # the agent has died, and another may take its place
                    self._close()
                    pause = _RECONNECT_SECONDS
                self._due = time.monotonic() + pause
        except BaseException:  # the supervisor is gone, or this is not a Python that we know
            self._is_over = True
            self._close()
        finally:
            self._running.release()

    def _pause(self) -> bool:
        try:
            self._stop.release()
        except RuntimeError:  # it has been asked already
            pass
        if not self._running.acquire(True, _STOP_SECONDS):
            return False
        self._running.release()
        return True

    def _loaded(self) -> Any:
        if self._observer is None:
            names: dict[str, Any] = {}
            for name in ("frames", "stacks", "collectives", "bars", "observer"):
                path = os.path.join(os.path.dirname(__file__), name + ".py")
                module = type(sys)("drawbar_hook_" + name)
                vars(module).update(names)
                if name not in self._compiled:
                    self._compiled[name] = compile(self._read(path), path, "exec")
                exec(self._compiled[name], vars(module))
                names[name] = module
            self._observer = names["observer"].Observer(self._address, self._main, self._is_forked)
        return self._observer

    def _close(self) -> None:
        observer, self._observer = self._observer, None
        try:
            if observer:
                observer.close()
        except Exception:
            pass

    def before_fork(self) -> None:
        """End the thread: it could hold a lock, and Python 3.12 warns of forks with threads."""
        self._forks += 1
        if self._pause():
            for _ in range(200):
                if not os.path.exists(f"/proc/self/task/{self._thread_id}"):
                    break
                sleep(0.0001)

    def after_fork_in_parent(self) -> None:
        self._forks -= 1
        self.resume()

    def after_fork_in_child(self) -> None:
        """Only `multiprocessing` gets a new thread. Others may need to be alone, as for `setns`."""
        was_over = self._is_over
        self._close()
        self._begin_process(is_forked=True)
        caller = sys._getframe().f_back
        file = caller.f_code.co_filename if caller else ""
        self._is_over = was_over or not file.endswith(("/popen_fork.py", "/forkserver.py"))
        self.resume()

    def at_exit(self) -> None:
        """End the thread, since one that returns from C++ during shutdown aborts the process."""
        if self._is_over or self._pid != os.getpid():
            return
        self._is_over = True
        try:
            if self._pause() and (self._observer or hasattr(sys, "last_value")):
                self._loaded().say_goodbye()
        except Exception:
            pass


def _is_main_interpreter() -> bool:
    """A subinterpreter cannot end while it has a second thread. Only the main one has signals."""
    try:
        _signal.set_wakeup_fd(_signal.set_wakeup_fd(-1))
    except ValueError:
        return False
    return True


def start(read: Callable[[str], bytes]) -> None:
    address = os.environ.get(ADDRESS)
    if not address or "t" in sys.abiflags:  # without a GIL, reading another thread is not safe
        return
    if not _is_main_interpreter():
        return
    hook = Hook(address, read)
    atexit.register(hook.at_exit)  # the first to be registered runs last
    os.register_at_fork(
        before=hook.before_fork,
        after_in_parent=hook.after_fork_in_parent,
        after_in_child=hook.after_fork_in_child,
    )
    hook.resume()
