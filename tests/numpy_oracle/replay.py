"""Makes a call with and without jit, and compares all that can be seen of the two."""

import re
import zlib
from functools import partial

import numpy as np
from numpy_checks import assert_same, is_inexact, lazily, plainly

import dotfuse

_CONVERTERS = re.compile(r"full_like|fill|\.put|insert|setitem|\.at$|copyto")
MAX_RESULT = 100_000  # some tests broadcast to billions of elements
ULPS = 64  # of the largest number about, since sums are taken in another order


def _arrays(thing):
    if isinstance(thing, list | tuple):
        return [x for part in thing for x in _arrays(part)]
    return [thing] if isinstance(thing, np.ndarray | np.generic) else []


def _as_function(call):
    """A function of the call's arrays, and those. Half of the calls also pass their numbers, and lists as arrays."""
    given, constants, passes_all = {}, {}, zlib.crc32(call.pickled) % 2 or not _arrays(call.operands()[0])

    def spell(x):
        if passes_all and type(x) is list and x and not given and type(x[0]) in (int, float, complex, bool):
            x = np.array(x)
        is_given = isinstance(x, np.ndarray | np.generic) or (passes_all and type(x) in (int, float, complex))
        table, prefix = (given, "x") if is_given else (constants, "c")
        return table.setdefault(id(x), (f"{prefix}{len(table)}", x))[0]

    text, scope = call.source(spell)
    scope |= dict(constants.values(), __name__=__name__)
    arguments = dict(given.values())
    return eval(f"lambda {', '.join(arguments)}: {text}", scope), list(arguments.values())


def _outcome(call, wrap):
    function, arguments = _as_function(call)
    try:
        return plainly(wrap(function), *arguments), arguments
    except Exception as error:
        return error, arguments


def _relations(result, arguments):
    """Of each result to each argument: is it that array, and would a write to it change that array?"""
    pairs = [(x, y) for x in _arrays(result) for y in arguments if type(x) is np.ndarray is type(y)]
    return [(x is y, x.flags.writeable and np.shares_memory(x, y)) for x, y in pairs if x.size]


def _made_definite(call, result, arguments):
    """The result, less what NumPy leaves open: unset elements, and the order of equal or partitioned ones."""
    name, (operands, options) = call.name.rpartition(".")[2], call.operands()
    words = [x for x in (*operands, *options.values()) if type(x) is str]
    if name == "empty_like" or (name == "pad" and "empty" in words):
        return np.zeros_like(result), arguments
    if name in ("argsort", "argpartition", "partition"):
        data = np.asarray(arguments[0] if result is None else operands[0] if operands else options["a"])
        place = 1 if name == "argsort" else 2
        axis = options.get("axis", operands[place] if len(operands) > place else -1)
        data, axis = (data.ravel(), 0) if axis is None or not data.ndim else (data, axis)
        values = np.take_along_axis(data, result, axis) if name != "partition" else data if result is None else result
        if name != "argsort":
            kth = np.array(options["kth"] if "kth" in options else operands[1], int)
            values = np.take(values, kth, axis, mode="wrap") if values.size else values, np.sort(values, axis)
        return (values, getattr(result, "dtype", None)), arguments[result is None :]
    if name.endswith(("median", "quantile", "percentile")) and (options.get("overwrite_input") or len(operands) > 3):
        return result, arguments[1:]
    if "where" in options and type(getattr(np, name, None)) is np.ufunc and options.get("out") is None:
        return [np.where(np.array(options["where"], bool), x, np.zeros_like(x)) for x in _arrays(result)], arguments
    return result, arguments


def _converts_out_of_range(call):
    """Whether a negative or infinite float may become an integer that cannot hold it, which NumPy leaves to the CPU."""
    arguments, options = call.operands()
    things = [*arguments, *options.values()]
    floats = [
        x for thing in things for x in _arrays(np.array(thing) if _is_numbers(thing) else thing) if is_inexact(x.dtype)
    ]
    kinds = {x.kind for x in things if isinstance(x, np.dtype)}
    if _CONVERTERS.search(call.name) or "out" in options or "casting" in options:
        kinds |= {x.dtype.kind for x in _arrays(things)}
    is_negative, is_huge = any((x.real <= -1).any() for x in floats), any((~(abs(x) < 128)).any() for x in floats)
    is_unsafe = options.get("casting") == "unsafe"  # the float may be the result
    return ("u" in kinds and (is_negative or is_huge or is_unsafe)) or ("i" in kinds and (is_huge or is_unsafe))


def _is_numbers(x):
    return type(x) in (float, complex) or (type(x) is list and all(map(_is_numbers, x)))


def _comparable(thing):
    """A Python NaN is not equal to itself."""
    if isinstance(thing, list | tuple):
        return [type(thing).__name__, *map(_comparable, thing)]
    return repr(thing) if type(thing) in (float, complex) else thing


def _compare(call, ours, theirs):
    if isinstance(theirs[0], Exception):
        kind = next(base for base in type(theirs[0]).__mro__ if "._" not in base.__module__)
        assert isinstance(ours[0], kind), f"NumPy raises {theirs[0]!r}, but jit gives {type(ours[0])}"
        return
    assert not isinstance(ours[0], Exception), f"jit raises {ours[0]!r}"
    assert _relations(*ours) == _relations(*theirs), f"(is, shares): {_relations(*ours)}, not {_relations(*theirs)}"
    ulps = ULPS
    if any(is_same for is_same, _ in _relations(*theirs)) and _arrays(theirs[0])[0].dtype.kind in "fc":
        # A result of a narrow type may have been widened into `out`.
        dtypes = [x.dtype for x in _arrays(theirs[1])] + [call.operands()[1].get("dtype") or float]
        steps = [np.finfo(np.result_type(dtype, np.float16)).eps.item() for dtype in dtypes]
        ulps = max(ulps, 2 * max(steps) / np.finfo(np.result_type(_arrays(theirs[0])[0].dtype, np.float16)).eps.item())
    ours, theirs = _made_definite(call, *ours), _made_definite(call, *theirs)
    if _converts_out_of_range(call):
        ours, theirs = ([np.zeros_like(x) for x in _arrays(side)] for side in (ours, theirs))
    sizes = [np.abs(x[np.isfinite(x)]).max(initial=0) for x in _arrays(theirs[0]) if is_inexact(x.dtype)]
    assert_same(_comparable(ours), _comparable(theirs), ulps, float(max([1, *sizes])))


def replay(call):
    """How the call went: "compiled", "left to NumPy", "raised", "too large" or "wrong"; and what was wrong."""
    theirs = _outcome(call, lambda function: function)
    if any(x.size > MAX_RESULT for x in _arrays(theirs[0])):
        return "too large", None
    strictly = _outcome(call, partial(dotfuse.jit, strict=True))
    is_compiled = not isinstance(strictly[0], Exception)
    # A whole function runs the same code under any setting. To save time, only some of those go the other ways too.
    takes_all = not is_compiled or zlib.crc32(call.pickled) % 5 == 0
    for way in (None, dotfuse.jit, lazily)[not is_compiled : 3 if takes_all else 1]:
        try:
            plainly(_compare, call, _outcome(call, way) if way else strictly, theirs)
        except (AssertionError, ValueError, IndexError) as error:
            text = call.source(lambda x: " ".join(repr(x).split())[:110])[0]
            return "wrong", f"{text[:400]}\n    {(way or dotfuse.jit).__name__}: {' '.join(str(error).split())[-260:]}"
    if isinstance(theirs[0], Exception):
        return "raised", None
    return "compiled" if is_compiled else "left to NumPy", None
