"""Run one case in its mode."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dotfuse.cli.bench import attributes
from dotfuse.cli.bench.arguments import Case
from dotfuse.cli.bench.check import compare
from dotfuse.cli.bench.drivers import Trial, prepare, result_shape
from dotfuse.cli.bench.report import Measurement, Outcome
from dotfuse.cli.bench.values import LACKING_TYPES
from dotfuse.errors import DotfuseError, UnsupportedError
from dotfuse.runtime.parallel.threads import get_num_threads, set_num_threads
from dotfuse.targets.host import host_caches, host_memory, host_target

_LACKING_OPTIONS = {
    "encoding": "sparse encodings",
    "grouped": "grouped products",
    "oflag": "compensation flags",
    "attr-dropout": "dropout",
    "attr-rounding-mode": "stochastic rounding",
    "attr-precomputed-reductions": "precomputed reductions",
    "buffer-prefix": "data from files",
}
_COMPARISONS = {"ge", "gt", "le", "lt", "eq", "ne"}
# The values in f64, their offsets, and the reference's temporaries.
_BYTES_PER_ELEMENT = 64
_ADDRESSABLE_BYTES = 1 << 47
_FAST_MILLISECONDS = 10
_FEWEST_RUNS = 5


def implementation() -> str:
    return f"jit:{host_target().name}"


def run_case(case: Case) -> Outcome:
    if case.option("mode") == "L":
        return Outcome("LISTED")
    try:
        for reason in _reasons_to_skip(case):
            return Outcome("SKIPPED", reason)
        with np.errstate(all="ignore"), _at_most_threads(case.option("ctx-exe")):
            return _run(case, prepare(case))
    except MemoryError:
        return Outcome("SKIPPED", "Not enough RAM")
    except DotfuseError as error:
        status = "UNIMPLEMENTED" if isinstance(error, UnsupportedError) else "INVALID_ARGUMENTS"
        return Outcome(status, error.cause)


@contextmanager
def _at_most_threads(most: int) -> Iterator[None]:
    before = get_num_threads()
    set_num_threads(min(most or before, before))
    try:
        yield
    finally:
        set_num_threads(before)


def _is_filtered_out(case: Case) -> bool:
    scope = "global-" if case.option("global-impl") or case.option("global-skip-impl") else ""
    name, wanted, unwanted = implementation(), case.option(f"{scope}impl"), case.option(f"{scope}skip-impl")
    return any(part in name for part in unwanted) or not any(part in name for part in wanted or [name])


def _reasons_to_skip(case: Case) -> Iterator[str]:
    entries = [*case.option("attr-scales").values(), *case.option("attr-zero-points").values()]
    for dtype in LACKING_TYPES:
        typed = ("dt", "sdt", "ddt", "bia-dt", "attr-scales", "attr-zero-points", "attr-post-ops")
        if any(dtype in re.split("[:.+]", case.choices[name].text.lower()) for name in typed if name in case.choices):
            yield f"Data type not supported: {dtype}"
    for name, feature in _LACKING_OPTIONS.items():
        if name in case.choices and case.option(name):
            yield f"Case not supported: {feature}"
    if any(entry.policy in attributes.COMPUTED_POLICIES for entry in entries):
        yield "Case not supported: computed scales"
    yield from (f"Case not supported: {step.lacking}" for step in case.option("attr-post-ops") if step.lacking)
    if _is_filtered_out(case):
        yield "Skip-impl option hit"
    if case.driver == "binary" and case.option("inplace"):
        same_tag = case.option("dtag") in ("any", case.option("stag")[0])
        if case.option("sdt")[0] != case.option("ddt") or not same_tag:
            yield "Invalid case: in place, with another type or tag"
    elements = sum(map(math.prod, (*case.problem.shapes[:2], result_shape(case))))
    room = host_memory() if case.option("mem-check") else _ADDRESSABLE_BYTES
    if elements * _BYTES_PER_ELEMENT > room:
        yield "Not enough RAM"


def _run(case: Case, trial: Trial) -> Outcome:
    mode, dst = case.option("mode"), trial.dst
    before, outside = dst.bytes.copy(), dst.outside()
    # A primitive is compiled by its first call, so even mode I makes one.
    first_seconds = _timed(trial)
    outcome = Outcome({"R": "EXECUTED", "I": "INITIALIZED"}.get(mode, "PASSED"))
    if "C" in mode:
        kinds = {step.kind for step in case.option("attr-post-ops")}
        kinds |= {case.option("alg")} if case.driver == "binary" else set()
        outcome = compare(dst, trial.expected(), outside, zeros_expected=bool(kinds & _COMPARISONS))
    elif mode == "B":
        first, dst.bytes[...] = dst.bytes.copy(), before
        trial.run()
        if errors := np.count_nonzero(first != dst.bytes):
            outcome = Outcome("FAILED", f"errors:{errors} total:{first.size}")
    if set(mode) & set("PFS") and outcome.status != "FAILED":
        timing = Measurement(_measure(case, trial), first_seconds, trial.operations, trial.input_bytes, dst.bytes.size)
        return outcome._replace(timing=timing)
    return outcome


def _measure(case: Case, trial: Trial) -> list[float]:
    mode = case.option("mode")
    runs = 1 if mode == "S" else case.option("fix-times-per-prb")
    deadline = time.perf_counter() + (_FAST_MILLISECONDS if mode == "F" else case.option("max-ms-per-prb")) / 1e3
    filler = np.zeros(0 if case.option("cold-cache") == "none" else 2 * host_caches().l3, np.uint8)
    seconds: list[float] = []
    while len(seconds) < (runs or _FEWEST_RUNS) or (not runs and time.perf_counter() < deadline):
        if filler.size:
            filler += 1
        seconds.append(_timed(trial))
    return seconds


def _timed(trial: Trial) -> float:
    start = time.perf_counter()
    trial.run()
    return max(time.perf_counter() - start, 1e-9)
