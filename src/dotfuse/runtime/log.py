"""DOTFUSE_VERBOSE: lines on standard output, in the fields of oneDNN's log."""

import os

from dotfuse.errors import ArgumentError

RUNS, COMPILES = 1, 2
_LEVELS = {
    "": 0,
    "0": 0,
    "none": 0,
    "1": RUNS,
    "profile_exec": RUNS,
    "2": COMPILES,
    "profile": COMPILES,
    "all": COMPILES,
}


def verbosity() -> int:
    value = os.environ.get("DOTFUSE_VERBOSE", "").strip().lower()
    if value not in _LEVELS:
        raise ArgumentError(f"DOTFUSE_VERBOSE is {value!r}, which is not one of {', '.join(filter(None, _LEVELS))}")
    return _LEVELS[value]


def log(operation: str, fields: str, seconds: float) -> None:
    """`fields` runs from the kind to the problem."""
    print(f"dotfuse_verbose,v1,primitive,{operation},cpu,{fields},{1e3 * seconds:.6g}\n", end="", flush=True)
