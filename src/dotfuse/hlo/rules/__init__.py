"""What each HLO opcode becomes. Importing this registers the rules."""

from dotfuse.hlo.rules import arrays, calls, control, expansions, random  # noqa: F401
