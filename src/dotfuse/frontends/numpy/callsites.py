"""What a piece of bytecode calls, as far as its names tell."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

ANY_NUMBER = 255
_BOOKKEEPING = ("PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP")
_NAMED = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")


class CallSite(NamedTuple):
    name: str  # the global or the attribute that is called; empty for any other expression
    positional: int
    offsets: range  # of the instructions that load the last two names, as in `np.maximum.reduce`


def _keyword_count(code: CodeType, steps: list[dis.Instruction], call: int) -> int:
    if steps[call].opname == "CALL_KW":
        return len(steps[call - 1].argval)
    before = next(steps[i] for i in reversed(range(call)) if steps[i].opname not in ("PRECALL", "EXTENDED_ARG"))
    return len(code.co_consts[before.arg or 0]) if before.opname == "KW_NAMES" else 0


def _depths(steps: list[dis.Instruction]) -> list[int]:
    """The height of the stack after each step, give or take a constant in each exception handler."""
    depths, depth = [], 0
    at_target: dict[int, int] = {}
    for step in steps:
        depth = at_target.get(step.offset, depth)
        if step.opcode in dis.hasjrel:
            at_target[step.argval] = depth + dis.stack_effect(step.opcode, step.arg, jump=True)
        depth += dis.stack_effect(step.opcode, step.arg, jump=False)
        depths.append(depth)
    return depths


def _site(code: CodeType, steps: list[dis.Instruction], depths: list[int], call: int) -> CallSite:
    count = steps[call].arg or 0
    unnamed = CallSite("", count - _keyword_count(code, steps, call), range(0))
    place = call
    while steps[place - 1].opname in _BOOKKEEPING:
        place -= 1
    height = depths[place - 1] - count - (steps[call].opname == "CALL_KW")
    # Go back over the arguments. A conditional one empties its part of the stack on the way.
    while place > 1 and (
        depths[place - 1] > height or steps[place - 1].opcode in dis.hasjrel or steps[place - 1].opname == "POP_TOP"
    ):
        place -= 1
    place -= 2 if steps[place - 1].opname == "PUSH_NULL" else 1
    if depths[place] > height or steps[place].opname not in _NAMED or steps[place + 1].is_jump_target:
        return unnamed
    start = place - 2 if steps[place - 1].opname == "EXTENDED_ARG" else place - 1
    return CallSite(steps[place].argval, unnamed.positional, range(steps[start].offset, steps[place + 1].offset))


@lru_cache(maxsize=1024)
def call_sites(code: CodeType) -> list[CallSite]:
    steps = list(dis.get_instructions(code))
    depths = _depths(steps)
    return [
        CallSite("", ANY_NUMBER, range(0)) if step.opname == "CALL_FUNCTION_EX" else _site(code, steps, depths, place)
        for place, step in enumerate(steps)
        if step.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
    ]


@lru_cache(maxsize=1024)
def callees(code: CodeType) -> dict[int, str]:
    """For each offset at which part of a callee is loaded, the last name of that callee."""
    return {offset: site.name for site in call_sites(code) for offset in site.offsets[::2]}
