"""A copy of a function's bytecode that asks a hook before each step that could reach an array or run other code.

`hook(site, function, *operands)` is told of `a + b` as `operator.add, a, b`, and of a call as itself. It answers with
something to call in its place. The user's own frame makes that call, so tracebacks and warnings are as ever.
An instruction that is not known here is announced as `unknown`, and then left to run.
"""

import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

from bytecode import Bytecode, FreeVar, Instr, Label

_NULL_COMES_FIRST = sys.version_info < (3, 13)  # in a call that is not a method's
_JUMP_IF_FALSE = "POP_JUMP_IF_FALSE" if sys.version_info >= (3, 12) else "POP_JUMP_FORWARD_IF_FALSE"
_EXTRA_STACK = 5
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def _announcement(name: str) -> Callable[[Any], Any]:
    def announce(operand: Any = None, *details: Any) -> Any:
        return operand

    announce.__name__ = name
    return announce


# What an instruction is about to do with an operand, which the hook may replace.
iterated, advanced, tested, inspected = map(_announcement, ("iterated", "advanced", "tested", "inspected"))
entered, stored, yielded, looped = map(_announcement, ("entered", "stored", "yielded", "looped"))
spliced, imported, unknown = map(_announcement, ("spliced", "imported", "unknown"))

_ARITHMETIC = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor"  # in CPython's order
BINARY = [getattr(operator, f"__{i}{name}__") for i in ("", "i") for name in _ARITHMETIC.split()] + [operator.getitem]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
UNARY: dict[str, Any] = {
    "UNARY_NEGATIVE": operator.neg,
    "UNARY_POSITIVE": operator.pos,
    "UNARY_INVERT": operator.invert,
}
_ANNOUNCED = {
    **dict.fromkeys(("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"), iterated),
    **dict.fromkeys(("DICT_MERGE", "DICT_UPDATE", "LIST_EXTEND"), spliced),
    **dict.fromkeys(("FORMAT_SIMPLE", "CONVERT_VALUE", "SET_ADD", "SET_UPDATE"), inspected),
    **dict.fromkeys(("BEFORE_WITH", "LOAD_SPECIAL"), entered),
    **{"STORE_GLOBAL": stored, "YIELD_VALUE": yielded, "TO_BOOL": tested},
}
# The starts of the names of instructions that only move references about.
_HARMLESS = (
    *("LOAD_FAST", "STORE_FAST", "DELETE_FAST", "LOAD_DEREF", "LOAD_CLOSURE", "LOAD_GLOBAL", "MAKE_"),
    *("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT", "LOAD_ASSERTION_ERROR", "SET_FUNCTION_ATTRIBUTE"),
    *("BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE", "BUILD_STRING", "BUILD_CONST_KEY_MAP", "LIST_APPEND"),
    *("POP_", "PUSH_", "COPY", "SWAP", "NOP", "NOT_TAKEN", "JUMP_", "RESUME", "RETURN_", "END_FOR", "END_SEND"),
    *("CHECK_EXC_MATCH", "RERAISE", "STOPITERATION_ERROR", "UNARY_NOT", "LIST_TO_TUPLE"),
)  # fmt: skip


class CodeSite:
    """One instruction of a function."""

    __slots__ = ("in_generator",)

    def __init__(self, code: CodeType) -> None:
        self.in_generator = bool(code.co_flags & inspect.CO_GENERATOR)


class Instrumented(NamedTuple):
    code: CodeType
    globals_read: frozenset[str]


Op = tuple[Any, ...]  # an instruction's name, and its argument if it has one


def _call(count: int) -> list[Op]:
    """Call something on the `count` items above it, of which there is at least one."""
    return [("PRECALL", count - 1)] * (sys.version_info < (3, 12)) + [("CALL", count - 1)]


def _apply(function: Callable[..., Any], count: int = 1) -> list[Op]:
    return [("LOAD_CONST", function), *(("SWAP", depth) for depth in range(count + 1, 1, -1)), *_call(count)]


def _at(depth: int, steps: list[Op]) -> list[Op]:
    return steps if depth == 1 else [("SWAP", depth), *steps, ("SWAP", depth)]


_RUN = _apply(operator.call)
# Where the null comes first, a function takes its place, so that the lowest slot of every call can be wrapped.
_NOT_A_METHOD: list[Op] = [("LOAD_CONST", operator.call), ("SWAP", 2)] if _NULL_COMES_FIRST else [("PUSH_NULL",)]
_ASSIGNMENT_ORDER: list[Op] = [("SWAP", 2), ("SWAP", 3)]


def _rewritten(name: str, arg: Any, site: CodeSite, hook: Callable[..., Any], keywords: list[Op]) -> list[Op]:
    """What stands for one instruction."""
    same = [(name, arg)]
    wrap = _apply(partial(partial, hook, site))

    def ask(function: Callable[..., Any], count: int = 1) -> list[Op]:
        return _apply(partial(hook, site, function), count) + _RUN

    def announce(function: Callable[..., Any], *depths: int) -> list[Op]:
        return [step for depth in depths for step in _at(depth, ask(function))]

    def attribute(name: str, is_method: bool) -> list[Op]:
        return [("LOAD_CONST", name), *ask(getattr, 2), *_NOT_A_METHOD * is_method]

    match arg.name.removeprefix("INTRINSIC_") if name == "CALL_INTRINSIC_1" else name:
        case "CALL":
            return [*_at(arg + 2, wrap), *keywords, *_call(arg + 1), *_RUN]
        case "CALL_KW":
            return _at(arg + 3, wrap) + same + _RUN
        case "CALL_FUNCTION_EX":
            depth = 2 if sys.version_info >= (3, 14) else 1 + (arg & 1)
            null: list[Op] = [("PUSH_NULL",), ("SWAP", depth + 3), ("POP_TOP",)]
            callee = _at(depth + 1, wrap) + null if _NULL_COMES_FIRST else _at(depth + 2, wrap)
            return announce(spliced, depth) + callee + same + _RUN
        case "PUSH_NULL" if _NULL_COMES_FIRST:
            return [("LOAD_CONST", operator.call)]
        case "LOAD_GLOBAL" if arg[0]:
            return [(name, (False, arg[1])), *_NOT_A_METHOD]
        case "LOAD_ATTR" | "LOAD_METHOD":
            return attribute(arg[1], arg[0]) if type(arg) is tuple else attribute(arg, name == "LOAD_METHOD")
        case "LOAD_SUPER_ATTR":
            return ask(operator.call, 3) + attribute(arg[2], arg[0])
        case "STORE_ATTR":
            return [("LOAD_CONST", arg), *_ASSIGNMENT_ORDER, *ask(setattr, 3), ("POP_TOP",)]
        case "BINARY_OP":
            return ask(BINARY[arg], 2)
        case "BINARY_SUBSCR" | "BINARY_SLICE":
            return [("BUILD_SLICE", 2)] * name.endswith("SLICE") + ask(operator.getitem, 2)
        case "STORE_SUBSCR" | "STORE_SLICE":
            key: list[Op] = [("BUILD_SLICE", 2)] * name.endswith("SLICE")
            return [*key, *_ASSIGNMENT_ORDER, *ask(operator.setitem, 3), ("POP_TOP",)]
        case "DELETE_SUBSCR":
            return [*ask(operator.delitem, 2), ("POP_TOP",)]
        case "COMPARE_OP":
            as_bool: list[Op] = [*ask(tested), ("TO_BOOL",)] if arg.name.endswith("CAST") else []
            return ask(getattr(operator, arg.name[:2].lower()), 2) + as_bool
        case "CONTAINS_OP":
            return [("SWAP", 2), *ask(operator.contains, 2), *[("UNARY_NOT",)] * arg]
        case "IS_OP":
            return ask(operator.is_, 2) + [("UNARY_NOT",)] * arg
        case unary if unary in UNARY:
            return ask(UNARY[unary])
        case "FOR_ITER":
            return announce(advanced, 1 if sys.version_info < (3, 15) else 2) + same
        case "FORMAT_VALUE" | "FORMAT_WITH_SPEC":
            return announce(inspected, 2 if name != "FORMAT_VALUE" or arg & 4 else 1) + same
        case "BUILD_MAP" | "MAP_ADD":
            return announce(inspected, *range(2, 2 * (arg if name == "BUILD_MAP" else 1) + 1, 2)) + same
        case "BUILD_SET":
            return announce(inspected, *range(1, arg + 1)) + same
        case "STORE_DEREF":
            return [("LOAD_CONST", arg.name), ("LOAD_CONST", isinstance(arg, FreeVar)), *ask(stored, 3), *same]
        case "RETURN_VALUE" if site.in_generator:
            return ask(yielded) + same
        case "IMPORT_NAME":
            module = arg[-1] if type(arg) is tuple else arg
            return [("COPY", 2), ("COPY", 2), ("LOAD_CONST", module), *ask(imported, 3), ("POP_TOP",), *same]
        case "IMPORT_FROM":
            return [("COPY", 1), ("LOAD_CONST", arg), *ask(hasattr, 2), ("POP_TOP",), *same]
        case "WITH_EXCEPT_START":
            return [("LOAD_CONST", None), *ask(entered), ("POP_TOP",), *same]
        case announced if announced in _ANNOUNCED:
            return ask(_ANNOUNCED[announced]) + same
        case test if sys.version_info < (3, 13) and ("IF_TRUE" in test or "IF_FALSE" in test or test == "UNARY_NOT"):
            return ask(tested) + same
        case harmless if harmless.startswith(_HARMLESS):
            return same
    return [("LOAD_CONST", name), *ask(unknown), ("POP_TOP",), *same]


def _instructions(code: CodeType, hook: Callable[..., Any]) -> Iterator[Any]:
    """The original instructions follow, so that a long loop can go on in them at full speed once tracing stops."""
    original, plain = (Bytecode.from_code(code, conserve_exception_block_stackdepth=True) for _ in range(2))
    loops = {item.arg for item in original if isinstance(item, Instr) and re.search("JUMP_BACKWARD(?!_NO)", item.name)}
    keywords: list[Op] = []
    starting: list[Op] = []
    for item, twin in zip(original, plain, strict=True):
        site = CodeSite(code)
        if not isinstance(item, Instr):
            yield item
            if isinstance(item, Label) and item in loops:
                starting = [("LOAD_CONST", True), *_apply(partial(hook, site, looped)), *_RUN, (_JUMP_IF_FALSE, twin)]
        elif item.name == "KW_NAMES":  # it must stay next to its call
            keywords = [(item.name, item.arg)]
        elif item.name != "PRECALL":
            for step in starting + _rewritten(item.name, item.arg, site, hook, keywords):
                yield Instr(*step, location=item.location)
            keywords, starting = [], []
    yield from plain if loops else ()


@lru_cache(maxsize=4096)
def _instrumented(code: CodeType, file: str, hook: Callable[..., Any]) -> Instrumented:
    program: Any = Bytecode.from_code(code)
    names = frozenset(item.arg[1] for item in program if getattr(item, "name", None) == "LOAD_GLOBAL")
    program[:] = list(_instructions(code, hook))
    copy = program.to_code(stacksize=code.co_stacksize + _EXTRA_STACK, compute_exception_stack_depths=False)
    return Instrumented(copy, names)


def is_instrumented(code: CodeType) -> bool:
    return any(constant is operator.call for constant in code.co_consts)


def instrumented(code: CodeType, hook: Callable[..., Any]) -> Instrumented | None:
    """None for a coroutine, which would go on after the call. Inner functions are left as they are."""
    return (
        None if code.co_flags & _SUSPENDS else _instrumented(code, code.co_filename, hook)
    )  # equal code may differ there
