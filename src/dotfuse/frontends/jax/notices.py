"""Says, once for each cause, when work is left to XLA."""

import logging

from dotfuse.errors import Source

log = logging.getLogger("dotfuse.jax")

_reported: set[tuple[str, str]] = set()


def left_to_xla(what: str, reason: str, source: Source | None = None) -> None:
    if (what, reason) not in _reported:
        _reported.add((what, reason))
        log.warning("dotfuse: %s runs on XLA, as %s%s", what, reason, f"\n  {source}" if source else "")
