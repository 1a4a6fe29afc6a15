"""`dotfuse bench`."""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from dotfuse.cli.bench import report
from dotfuse.cli.bench.arguments import COMMON, DRIVERS, Case, Request, UnknownOptionError, parse
from dotfuse.cli.bench.runner import implementation, run_case
from dotfuse.cli.bench.tokens import spliced
from dotfuse.errors import DotfuseError

_FAILURES_REPEATED = 10
_USAGE = """\
Usage: dotfuse bench [COMMON OPTIONS] --matmul|--binary|--reorder [OPTIONS] PROBLEM [OPTIONS] PROBLEM ...

Check or time primitives, with benchdnn's arguments. An option is --NAME=VALUE[,VALUE...], and holds until it is
set again or until --reset. --batch=FILE reads arguments from a file.

  dotfuse bench --matmul --dt=f32,bf16 --attr-post-ops=relu 64x30:30x47
  dotfuse bench --mode=P --binary --alg=MUL 8x64x28x28:1x64
  dotfuse bench --reorder --ddt=s8 --dtag=aBx16b 2x17x5x3
"""


def main(argv: list[str]) -> int:
    """The exit status is 0 if no case failed, 2 for an unknown option, and otherwise 1."""
    if not argv or {"--help", "-h"} & set(argv):
        print(_USAGE)
        for name, options in {"common": COMMON, **DRIVERS}.items():
            print(f"{name}: {' '.join(f'--{option}' for option in options)}")
        return 0
    try:
        requests, unused = parse(spliced(argv))
        failed = _run(requests)
    except DotfuseError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UnknownOptionError) else 1
    if not requests and not unused:
        print("Warning: no problem was given", file=sys.stderr)
    elif unused:
        print(f"Warning: no problem follows {' '.join(unused):.300}", file=sys.stderr)
    return int(failed)


def _cases(requests: Sequence[Request]) -> Iterator[Case]:
    for request in requests:
        for case in request.cases():
            for _ in range(max(case.option("repeats-per-prb"), 1)):
                yield case


def _run(requests: Sequence[Request]) -> bool:
    began = time.perf_counter()
    statuses: Counter[str] = Counter()
    failures: list[str] = []
    times: list[tuple[float, float]] = []
    for index, case in enumerate(_cases(requests)):
        if index < case.option("start"):
            continue
        if case.option("verbose"):
            print(f"run: {case.command()}", flush=True)
        start = time.perf_counter()
        outcome = run_case(case)
        statuses[outcome.status] += 1
        line = report.result_line(index, outcome, time.perf_counter() - start, case.command())
        print(*outcome.details, line, sep="\n", flush=True)
        if outcome.status in report.FAILURES and case.option("summary"):
            failures += [line][: _FAILURES_REPEATED - len(failures)]
        if timing := outcome.timing:
            if not times:
                print(f"Output template: {case.option('perf-template')}")
            print(report.perf_line(case.option("perf-template"), _texts(index, case), timing), flush=True)
            times.append((min(timing.seconds), statistics.fmean(timing.seconds)))
    if failures:
        print("=== Failed cases (--summary=no-failures hides them) ===", *failures, sep="\n")
    print(report.summary_line(statuses))
    if times:
        least, mean = (1e3 * sum(column) for column in zip(*times, strict=True))
        print(f"total perf: min(ms):{least:g} avg(ms):{mean:g}")
    print(f"total: {time.perf_counter() - began:.2f}s;")
    return any(statuses[status] for status in report.FAILURES)


def _texts(index: int, case: Case) -> dict[str, str]:
    texts = {name: choice.text for name, choice in case.choices.items()}
    attributes = " ".join(word for word in case.command().split() if word.startswith("--attr-"))
    dtypes = case.option("dt") if case.driver == "matmul" else ("",)
    return {
        **{"sdt": ":".join(dtypes), "ddt": dtypes[-1], "bia_dt": texts.get("bia-dt", "")},
        **texts,
        **{"engine": "cpu", "impl": implementation(), "name": case.problem.name, "prb": case.command()},
        **{"desc": case.problem.text, "DESC": case.problem.text, "driver": case.driver, "idx": str(index)},
        "attr": attributes,
    }
