"""A child has only the thread that forked, so it would wait for ever for any lock that another thread held.

Python's lock on a module that is being imported is one of these, and dotfuse imports most of itself at first use. So a
fork waits for such imports, and holds the locks whose work a child could not pick up halfway.
"""

import _imp
import logging  # noqa: F401 - were it imported while a fork waits, only the second of its two hooks would run
import os
import sys
import time
import weakref
from _thread import RLock, get_ident
from contextlib import AbstractContextManager, ExitStack
from types import FrameType
from typing import Any

_MOST_SECONDS = 60  # an import may itself be waiting for the thread that forks
_POLL_SECONDS = 0.001

_held_across_forks: list[AbstractContextManager[Any]] = []
_holdings: dict[int, ExitStack] = {}  # by the thread that is forking
_renewable: "weakref.WeakSet[RenewedLock]" = weakref.WeakSet()


def hold_across_forks(*locks: AbstractContextManager[Any]) -> None:
    """A fork takes these re-entrant locks, in this order. Call it while a module is being imported."""
    _held_across_forks.extend(locks)


class RenewedLock:
    """A re-entrant lock that a child finds free, for work that is safe to begin again from any point."""

    def __init__(self) -> None:
        self._lock = RLock()
        _renewable.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def renew(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = RLock()


def _is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "dotfuse"


def _must_finish(frame: FrameType | None) -> bool:
    """Whether this stack is importing a module of dotfuse's, or any module for dotfuse."""
    importing = False
    while frame:
        module = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "_find_and_load":
            importing, module = True, frame.f_locals.get("name")
        # `logging.config` imports while it holds a lock that a fork takes after ours.
        if (importing and _is_ours(module)) or module == "logging.config":
            return True
        frame = frame.f_back
    return False


def _before_fork() -> None:
    deadline, me = time.monotonic() + _MOST_SECONDS, get_ident()
    while True:
        with ExitStack() as holding:
            locks = list(_held_across_forks)
            for lock in locks:
                holding.enter_context(lock)
            _imp.acquire_lock()  # no import can begin without it
            holding.callback(_imp.release_lock)
            busy = any(_must_finish(frame) for thread, frame in sys._current_frames().items() if thread != me)
            if (not busy and locks == _held_across_forks) or time.monotonic() > deadline:
                _holdings[me] = holding.pop_all()
                return
        time.sleep(_POLL_SECONDS)  # with nothing held, since the import may need any of it


def _after_fork() -> None:
    if holding := _holdings.pop(get_ident(), None):
        holding.close()


def _in_child() -> None:
    _after_fork()
    for lock in _renewable:
        lock.renew()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
