"""benchdnn's result, performance and summary lines."""

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dotfuse.errors import ParseError

FAILURES = ("FAILED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")
_TEMPLATES = {
    "def": "perf,%engine%,%impl%,%name%,%prb%,%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%",
    "csv": "perf,%engine%,%impl%,%name%,%sdt%,%stag%,%wtag%,%dtag%,%attr%,%DESC%,%Gops%,%+ctime%,%-time%,%-Gflops%,"
    "%0time%,%0Gflops%",
}
TEXT_FIELDS = (
    "engine", "impl", "name", "prb", "desc", "DESC", "driver", "idx", "attr", "alg", "dt", "sdt", "ddt", "stag", "wtag",
    "dtag", "bia_dt", "ctx-init", "ctx-exe",
    # Those of benchdnn's other drivers, which are left empty.
    "activation", "axis", "cfg", "dir", "direction", "flags", "group", "mb", "prop", "stat_tag", "tag",
)  # fmt: skip
_UNMEASURED_FIELDS = ("cpdtime", "clocks", "freq", "maxfreq")
_NUMBER_FIELDS = ("time", "ctime", "cptime", "ops", "flops", "ibytes", "obytes", "iobytes", "bw", *_UNMEASURED_FIELDS)
_FIELD = re.compile(r"%([-0+]?)([KMG]?)([A-Za-z_-]*)%")
_STATISTICS = {"": min, "-": min, "0": statistics.fmean, "+": max}
_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}


class Measurement(NamedTuple):
    seconds: Sequence[float]  # of each run
    first_seconds: float  # of the call that compiled
    operations: int
    input_bytes: int
    output_bytes: int


class Outcome(NamedTuple):
    status: str
    note: str = ""  # a reason or a count of errors
    details: Sequence[str] = ()  # lines to print before the result
    timing: Measurement | None = None


def perf_template(text: str) -> str:
    template = _TEMPLATES.get(text, text)
    for match in _FIELD.finditer(template):
        if match[3] not in TEXT_FIELDS + _NUMBER_FIELDS:
            raise ParseError(f"{match[0]!r} is not one of the fields {', '.join(TEXT_FIELDS + _NUMBER_FIELDS)}")
    return template


def perf_line(template: str, texts: Mapping[str, str], timing: Measurement) -> str:
    def field(match: re.Match[str]) -> str:
        if match[3] in TEXT_FIELDS:
            return texts.get(match[3], "")
        seconds = _STATISTICS[match[1]](timing.seconds)  # type: ignore[operator]
        moved = timing.input_bytes + timing.output_bytes
        numbers = {
            **dict.fromkeys(_UNMEASURED_FIELDS, 0),
            "time": seconds * 1e3,
            **dict.fromkeys(("ctime", "cptime"), timing.first_seconds * 1e3),
            "ops": timing.operations,
            "flops": timing.operations / seconds,
            "ibytes": timing.input_bytes,
            "obytes": timing.output_bytes,
            "iobytes": moved,
            "bw": moved / seconds,
        }
        return f"{numbers[match[3]] / _UNITS[match[2]]:g}"

    return _FIELD.sub(field, template)


def result_line(index: int, outcome: Outcome, seconds: float, command: str) -> str:
    note = f" ({outcome.note})" if outcome.note else ""
    return f"{index}:{outcome.status}{note} ({seconds * 1e3:.0f} ms) __REPRO: {command}"


def summary_line(statuses: Counter[str]) -> str:
    counts = {
        "tests": statuses.total(),
        "passed": statuses["PASSED"] + statuses["EXECUTED"] + statuses["INITIALIZED"],
        **{name.lower(): statuses[name] for name in ("SKIPPED", "MISTRUSTED", "UNIMPLEMENTED", "INVALID_ARGUMENTS")},
        "failed": sum(statuses[name] for name in FAILURES),
        "listed": statuses["LISTED"],
    }
    return " ".join(f"{name}:{count}" for name, count in counts.items())
