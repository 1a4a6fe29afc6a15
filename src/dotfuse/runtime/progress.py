"""One line on a terminal that says what a slow compile is doing, and is cleared when it ends."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

QUIET_SECONDS = 3.0
_REDRAW_SECONDS = 0.25


class _Line(threading.Thread):
    """It writes to the descriptor, since a fork could find the lock of `sys.stderr` held."""

    def __init__(self, descriptor: int, stages: list[str]) -> None:
        super().__init__(name="dotfuse-progress", daemon=True)
        self.descriptor, self.stages = descriptor, stages
        self.done, self.began, self.width = threading.Event(), time.monotonic(), 0

    def draw(self, text: str) -> None:
        text = text[: (os.get_terminal_size(self.descriptor).columns or 80) - 1]
        os.write(self.descriptor, f"\r{text.ljust(self.width)}\r".encode())
        self.width = len(text)

    def run(self) -> None:
        with suppress(OSError):  # the terminal has gone
            wait = QUIET_SECONDS
            while not self.done.wait(wait):
                self.draw(f"dotfuse: {self.stages[-1]} ({time.monotonic() - self.began:.0f} s)")
                wait = _REDRAW_SECONDS
            if self.width:
                self.draw("")


class _Stages(threading.local):
    def __init__(self) -> None:
        self.open: list[str] = []


_stages = _Stages()
_terminal = threading.Lock()  # where several threads compile, the first has the line


def _terminal_descriptor() -> int | None:
    with suppress(AttributeError, OSError, ValueError):  # it is None, closed, or not a file
        return sys.stderr.fileno() if sys.stderr.isatty() else None
    return None


@contextmanager
def _shown(stages: list[str]) -> Iterator[None]:
    descriptor = _terminal_descriptor()
    if descriptor is None or not _terminal.acquire(blocking=False):
        yield
        return
    line = _Line(descriptor, stages)
    try:
        with suppress(RuntimeError):  # no threads are left, or Python is exiting
            line.start()
        yield
    finally:
        line.done.set()
        _terminal.release()
        if line.is_alive():
            line.join()


@contextmanager
def stage(activity: str) -> Iterator[None]:
    """Name a stretch of a compile, in a `with` or as a decorator. Stages nest, and the outermost is the one timed."""
    stages = _stages.open
    stages.append(activity)
    try:
        if len(stages) > 1:
            yield
        else:
            with _shown(stages):
                yield
    finally:
        stages.pop()


def rename_stage(activity: str) -> None:
    """Say how far the innermost stage has come."""
    _stages.open[-1] = activity
