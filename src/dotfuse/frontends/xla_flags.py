"""The part of XLA_FLAGS that HLO and JAX programs honour."""

import os
from pathlib import Path

from dotfuse.errors import ArgumentError

_FLAG = "--xla_allow_excess_precision"
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def excess_precision(choice: bool | None) -> bool:
    """`choice` if there is one, or else the flag's last setting, or else True."""
    if choice is not None:
        return bool(choice)
    allowed = True
    for word in _flags().split():
        name, equals, value = word.partition("=")
        if name == _FLAG:
            value = value.strip("'\"").lower() if equals else "true"
            if value not in _TRUTH:
                raise ArgumentError(f"XLA_FLAGS has {word}, but the flag takes true or false")
            allowed = _TRUTH[value]
    return allowed


def _flags() -> str:
    """As in XLA, a value that does not start with a dash names a file of flags."""
    flags = os.environ.get("XLA_FLAGS", "").strip()
    if not flags or flags.startswith("-"):
        return flags
    try:
        return Path(flags).read_text(errors="replace")
    except OSError as error:
        raise ArgumentError(f"XLA_FLAGS holds neither flags nor the name of a readable file: {error}") from None
