"""Times engines against each other, in turns, so that a change in the machine's speed meets them all."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from benchmarks import jobs
from benchmarks.cases import Case
from benchmarks.data import reference
from benchmarks.engines import ENGINES
from benchmarks.workers import JobError, Worker

ROUNDS = 4
HOPELESS = 5  # an engine this many times slower than the best, with calls longer than a round, gets no more rounds


@dataclass
class Timing:
    """With no `seconds` and no `problem`, the engine cannot run the case."""

    seconds: float | None = None  # the median of its best round
    first_call: float | None = None
    problem: str = ""


class Session:
    def __init__(self, seed: int, seconds: float, timeout: float) -> None:
        self.seed, self.round_seconds = seed, seconds / ROUNDS
        self.workers = {name: Worker(dict(engine.environment), timeout) for name, engine in ENGINES.items()}
        # Even the reference runs apart, since BLAS's threads spin after it.
        self.assistant = Worker(timeout=10 * timeout)

    def race(self, entries: Sequence[tuple[str, Case]]) -> list[Timing]:
        """Time each engine on its case."""
        expected = {case: self.assistant.run(reference, case, self.seed) for case in {case for _, case in entries}}
        timings = [Timing() for _ in entries]
        for (engine, case), timing in zip(entries, timings, strict=True):
            timing.first_call = self._run(engine, timing, jobs.prepare, engine, case, self.seed, expected[case])
        for _ in range(ROUNDS):
            best = min((timing.seconds for timing in timings if timing.seconds), default=0)
            for (engine, case), timing in zip(entries, timings, strict=True):
                hopeless = (timing.seconds or 0) > max(HOPELESS * best, self.round_seconds)
                if timing.first_call and not timing.problem and not hopeless:
                    seconds = self._run(engine, timing, jobs.median_seconds, case, self.round_seconds)
                    timing.seconds = seconds and min(seconds, timing.seconds or seconds)
        for engine in {engine for engine, _ in entries}:
            with suppress(JobError):
                self.workers[engine].run(jobs.release)
        return timings

    def _run(self, engine: str, timing: Timing, *job):
        try:
            return self.workers[engine].run(*job)
        except JobError as problem:
            timing.problem = str(problem)
            return None

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        for worker in (self.assistant, *self.workers.values()):
            worker.close()
