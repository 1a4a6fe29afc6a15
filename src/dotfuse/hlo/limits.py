"""Limits on HLO text, set well above real dumps. Those on rank and element count are in `ir.types`."""

MAX_CHARACTERS = 2**30
# With every call expanded.
MAX_INSTRUCTIONS = 1_000_000
# An instruction counts once more for every so many operands and tuple elements that it has.
ELEMENTS_PER_INSTRUCTION = 16
# Of tuples within tuples, of operands within operands, and of computations that call computations.
MAX_NESTING = 64
