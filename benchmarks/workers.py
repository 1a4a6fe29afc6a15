"""Child processes that are suspended whenever they have no job, so that no idle thread pool spins against another."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from unittest import mock

# These pin NumPy's OpenBLAS to an older, slower kernel.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# Every engine gets an allocator that keeps its pages, so that none is timed on page faults.
KEEP_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**31)}


class JobError(Exception):
    """A job raised, ran out of time, or killed its process."""


def child_environment(extra: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
    return {**inherited, **KEEP_PAGES, "PYTHONWARNINGS": "ignore", **extra}


def _serve(pipe) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except Exception as problem:
            pipe.send((None, " ".join(f"{type(problem).__name__}: {problem}".split())[:300]))


class Worker:
    """The process starts at the first job, and again after a job that kills it."""

    def __init__(self, environment: Mapping[str, str] | None = None, timeout: float = 120) -> None:
        self.environment, self.timeout, self.process = child_environment(environment or {}), timeout, None

    def run(self, function: Callable, *arguments):
        if self.process is None:
            self._start()
        try:
            os.kill(self.process.pid, signal.SIGCONT)
            self.pipe.send((function, arguments))
            if not self.pipe.poll(self.timeout):
                self.close()
                raise JobError(f"no answer in {self.timeout:g} s")
            answer, problem = self.pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise JobError("its process died") from None
        os.kill(self.process.pid, signal.SIGSTOP)
        if problem:
            raise JobError(problem)
        return answer

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,))
        with theirs, mock.patch.dict(os.environ, self.environment, clear=True):
            self.process.start()

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self.close()
