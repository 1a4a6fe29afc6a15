"""Limits on HLO text, set well above real dumps. Those on rank and element count are in `ir.types`."""

MAX_CHARACTERS = 2**30
# With every call expanded. An instruction counts once more for every 16 operands and tuple elements that it has.
MAX_INSTRUCTIONS = 1_000_000
# Of tuples within tuples, and of computations that call computations.
MAX_NESTING = 64
