"""What the tracer makes of Python's own operations: attributes, containers, loops, tests and new objects."""

import functools
import math
import operator
import sys
from abc import ABCMeta
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, EnumType
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from dotfuse.frontends.numpy import blame, instrument, kinds
from dotfuse.frontends.numpy.array import Partial, Proxy, Traced
from dotfuse.frontends.numpy.kinds import Method, class_attribute, collect, is_plain_container
from dotfuse.frontends.numpy.library import respelled
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.tracing.realising import realised
from dotfuse.frontends.numpy.tracing.tracer import HANDLERS, Thunk, TracedStep, Tracer, given
from dotfuse.runtime.dispatch import ABSENT

# Operators and methods of lists, tuples, dicts and sets, by what they do with their operands.
_KEYED = {"__getitem__", "__setitem__", "__delitem__", "get", "pop", "setdefault", "insert", "add", "discard"}
_SEARCHING = {"__contains__", "__eq__", "__ne__", "index", "count", "remove"}
_JOINING = {"__add__", "__iadd__", "__mul__", "__or__", "extend", "update"}
_MOVING = {"append", "copy", "keys", "values", "items", "reverse", "clear", "popitem"}
_READING = {"__getitem__", "__add__", "__mul__", "__or__", "get", "copy", "keys", *_SEARCHING} - {"remove"}
_BINDING = {FunctionType, classmethod, staticmethod, type(object.__init__), type(tuple.count), *kinds.FIELDS}


def handles(*functions: Any) -> Callable[[Callable[[Tracer, TracedStep], Thunk]], Any]:
    return lambda handler: HANDLERS.update(dict.fromkeys(map(id, functions), handler)) or handler


handles(instrument.yielded, instrument.looped, np.errstate, super, object.__new__, object.__init__)(
    lambda tracer, step: step.run()
)
handles(instrument.stored)(lambda tracer, step: tracer.store(step, ABSENT))
handles(functools.partial)(lambda tracer, step: tracer.store(step, None))


def _example(x: Any) -> Any:
    """Something real of the type that a proxy stands for."""
    return x.value if type(x) is Number else x.dtype.type(0) if x.is_scalar else np.empty((0, 0))


def _is_token(thing: Any) -> bool:
    """Whether it is compared and hashed by identity."""
    return type(thing).__eq__ is object.__eq__ and type(thing).__hash__ in (object.__hash__, Enum.__hash__)


@handles(*kinds.OPERATORS, Method.__call__)
def _operate(tracer: Tracer, step: TracedStep) -> Thunk:
    function, arguments = step.function, step.arguments
    kind = type(arguments[0]) if arguments else Traced
    if type(function) is Method and function.__name__ in ("tofile", "dump"):
        return tracer.leave(step)
    if kind in kinds.ATOMS or kind is Traced or kind is np.ndarray:
        return tracer.perform_pure(step)
    name = function.__name__ if type(function) is Method else f"__{function.__name__.rstrip('_')}__"
    if is_plain_container(kind):
        return _on_container(tracer, step, name)
    if function in (operator.eq, operator.ne) and all(map(_is_token, step.objects())):
        return step.run()
    special = None if type(function) is Method or name == "__contains__" else class_attribute(kind.__mro__, name)
    if tracer.is_followed(special, step) and not any(type(x) is not kind and isinstance(x, kind) for x in arguments):
        tracer.reading(arguments[0], name, special)
        return tracer.follow(step.via(respelled.overloaded, special, function))
    return tracer.perform_pure(step)


def _on_container(tracer: Tracer, step: TracedStep, name: str) -> Thunk:
    owner, *rest = step.arguments
    is_keyed = name in _KEYED or (name == "__contains__" and isinstance(owner, dict | set | frozenset))
    joins = name in _JOINING and all(is_plain_container(type(x)) or x.__class__ is int for x in rest)
    examined = [] if joins or name in _MOVING else collect(rest[:1], []) if is_keyed else step.objects()
    if not all(type(x) is Number or (_is_token(x) and (is_keyed or name in _SEARCHING)) for x in examined):
        is_arithmetic = step.function in kinds.ARITHMETIC and rest[0].__class__ is np.ndarray
        return tracer.perform_pure(step) if is_arithmetic else tracer.leave(step)
    if examined and rest:
        step.arguments = owner, realised(rest[0]), *rest[1:]
    if name in ("values", "items"):
        return tracer.store(step, None)
    return step.run() if name in _READING or type(owner) not in kinds.MUTABLE else tracer.store(step, owner)


@handles(vars(type)["__call__"])
def _construct(tracer: Tracer, step: TracedStep) -> Thunk:
    kind = step.function
    maker = next(base for base in kind.__mro__ if "__new__" in vars(base))
    if "_fields" in vars(maker) and is_plain_container(kind):
        return step.run()
    if maker is object and not hasattr(kind, "__del__") and tracer.is_followed(kind.__init__, step):
        return tracer.follow(step.via(respelled.constructed, kind))
    return tracer.leave(step)


@handles(getattr, hasattr)
def _get(tracer: Tracer, step: TracedStep) -> Thunk:
    if len(step.arguments) < 2 or type(step.arguments[1]) is not str:
        return tracer.leave(step)
    owner, name, kind = step.arguments[0], step.arguments[1], type(step.arguments[0])
    if kind in kinds.ARRAYS or kind is Traced or issubclass(kind, Partial):
        return _get_from_array(tracer, step, owner, name)
    if kind is Number or kind in kinds.MUTABLE or kinds.is_value(owner) or kinds.is_constant(owner):
        return step.run()
    if kind is ModuleType and blame.is_library(vars(owner)):
        getattr(owner, name, None)  # some are loaded at first use
    classes = kinds.classes_of(owner)
    stored, lookup = class_attribute(classes, name, ABSENT), class_attribute(kind.__mro__, "__getattribute__")
    has_fallback = "__getattr__" in vars(owner) if kind is ModuleType else class_attribute(kind.__mro__, "__getattr__")
    if getattr(lookup, "__objclass__", None) not in kinds.PLAIN_LOOKUPS:
        return tracer.leave(step)
    own = vars(owner) if kind.__dictoffset__ else {}
    if has_fallback and (type(stored) is property or (stored is ABSENT and name not in own)):
        return tracer.leave(step)
    if type(stored) is property and step.function is getattr and len(step.arguments) == 2 and kind is not super:
        tracer.reading(owner, name, stored)
        return given(stored) if issubclass(kind, type) else tracer.perform(TracedStep(stored.fget, (owner,), {}))
    is_field = type(stored) is GetSetDescriptorType and name in ("__class__", "__name__")
    is_shadowed = not (hasattr(type(stored), "__set__") or issubclass(kind, type | super)) and name in own
    runs_code = hasattr(type(stored), "__get__") and type(stored) not in _BINDING
    if runs_code and not (is_field or is_shadowed or isinstance(stored, kinds.Inlined)):
        return tracer.leave(step)
    tracer.reading(owner, name, stored)
    return step.run()


def _get_from_array(tracer: Tracer, step: TracedStep, array: Any, name: str) -> Thunk:
    member, is_real = getattr(array.__class__, name, ABSENT), type(array) in kinds.ARRAYS
    if member is not ABSENT and step.function is getattr and not callable(member):
        return tracer.compute(TracedStep(getattr, (array, name), {}), [array])
    if member is not ABSENT and step.function is getattr and not is_real and name != "__class__":
        return given(MethodType(kinds.method(name), array))
    if type(array) is Traced:
        return TracedStep(step.function, (_example(array), *step.arguments[1:]), {}).run()
    return step.run() if is_real or name in getattr(array, "__dict__", ()) else tracer.leave(step)


@handles(setattr, object.__setattr__)
def _set(tracer: Tracer, step: TracedStep) -> Thunk:
    if len(step.arguments) != 3 or issubclass(kind := type(step.arguments[0]), Proxy | type):
        return tracer.leave(step)
    stored = type(class_attribute(kind.__mro__, step.arguments[1]))
    is_plain = step.function is object.__setattr__ or kind.__setattr__ is object.__setattr__
    is_field = stored is MemberDescriptorType or not hasattr(stored, "__set__")
    return tracer.store(step, step.arguments[0]) if is_plain and is_field else tracer.leave(step)


@handles(type, isinstance, issubclass, callable)
def _ask_type(tracer: Tracer, step: TracedStep) -> Thunk:
    if len(step.arguments) != 1 + (step.function in (isinstance, issubclass)) or isinstance(step.arguments[0], Partial):
        return tracer.leave(step)
    if any(isinstance(x, type) and type(x) not in (type, ABCMeta, EnumType) for x in collect(step.arguments[1:], [])):
        return tracer.leave(step)  # such as a protocol, which looks at attributes
    if isinstance(step.arguments[0], Proxy):
        step.arguments = _example(step.arguments[0]), *step.arguments[1:]
    return step.run()


def _is_inert(thing: Any) -> bool:
    """Whether its length and its items can be had with no code run unseen."""
    kind = type(thing)
    is_plain = kind in kinds.ATOMS or kind in kinds.ARRAYS or is_plain_container(kind) or kinds.is_constant(thing)
    return is_plain or (kind is Traced and bool(thing.shape))


@handles(instrument.iterated, instrument.advanced, instrument.spliced, *kinds.ITERATORS)
@handles(len, next, list, tuple, dict, OrderedDict)
def _iterate(tracer: Tracer, step: TracedStep) -> Thunk:
    """These take items from their operands, and do nothing with them."""
    function, arguments = step.function, step.arguments
    name = "__len__" if function is len and arguments else "__iter__" if function is instrument.iterated else ""
    if name and tracer.is_followed(special := class_attribute(type(arguments[0]).__mro__, name), step):
        tracer.reading(arguments[0], name, special)
        return tracer.follow(step.via(special) if function is len else step.via(respelled.iterator, special))
    for x in arguments[:1] if function is next else arguments:
        if not (tracer.is_safe_iterator(x) or _is_inert(x) or (type(x) is Number and x is not arguments[0])):
            return tracer.leave(step)
    if function in (dict, OrderedDict) and any(not isinstance(x, dict) for x in arguments):
        return tracer.follow(step.via(respelled.from_pairs, function))
    if tracer.is_recording:
        step.arguments = list(map(tracer.adopted, arguments))
    if function is iter and len(arguments) > 1:
        return tracer.leave(step)
    return tracer.store(step, None) if function in kinds.ITERATORS else step.run()


@handles(min, max, sorted, set, frozenset, math.prod, math.fsum, map)
def _consume(tracer: Tracer, step: TracedStep) -> Thunk:
    if step.function is map:  # its stand-in is of another type, so it must not get out
        return tracer.follow(step.via(respelled.mapped)) if tracer.is_recording else tracer.leave(step)
    if tracer.is_recording and step.arguments and tracer.is_safe_iterator(step.arguments[0]):
        return tracer.follow(step.via(respelled.drained, step.function))
    if step.function is math.prod and any(isinstance(x, Traced) for x in step.objects()):
        return tracer.follow(step.via(respelled.product))
    return tracer.perform_pure(step)


@handles(*respelled.RESPELLED)
def _respell(tracer: Tracer, step: TracedStep) -> Thunk:
    items = step.arguments[0] if step.arguments else None
    if step.function is sum and type(items) is list and all(x.__class__ in (int, float) for x in items):
        return tracer.perform_pure(step)
    return tracer.follow(step.via(respelled.RESPELLED[step.function]))


@handles(instrument.tested)
def _test(tracer: Tracer, step: TracedStep) -> Thunk:
    kind = type(step.arguments[0])
    answers = kind in kinds.ATOMS or issubclass(kind, Proxy) or is_plain_container(kind)  # a proxy asks for its values
    return step.run() if answers or not (hasattr(kind, "__bool__") or hasattr(kind, "__len__")) else tracer.leave(step)


@handles(instrument.inspected, str, repr, format)
def _inspect(tracer: Tracer, step: TracedStep) -> Thunk:
    """Formatting, or use as a key."""
    return step.realised().run() if all(type(x) is Number for x in step.objects()) else tracer.leave(step)


@handles(operator.is_)
def _compare_identities(tracer: Tracer, step: TracedStep) -> Thunk:
    a, b = step.arguments
    if a is not b and a.__class__ is b.__class__ is not np.ndarray and any(isinstance(x, Proxy) for x in (a, b)):
        return tracer.leave(step)  # some numbers are singletons
    tracer.comparing(a, b)
    return step.run()


@handles(instrument.imported)
def _import(tracer: Tracer, step: TracedStep) -> Thunk:
    level, members, name = step.arguments
    is_loaded = not level and name in sys.modules and vars(sys.modules[name]).keys() >= {*(members or ())}
    return step.run() if is_loaded else tracer.leave(step)


@handles(instrument.entered)
def _enter(tracer: Tracer, step: TracedStep) -> Thunk:
    return step.run() if type(step.arguments[0]) is np.errstate else tracer.leave(step)
