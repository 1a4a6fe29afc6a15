"""Sizes that are not known until a call. Each acts as an int, so the compiler is written once for both.

A size is a polynomial in symbols, and has a value in the call that is being planned. Code that looks at that value
leaves a guard, and the plan serves only the calls that pass every guard. There are two exceptions. Unequal formulas may
count as unequal sizes with no guard, unless one is 0, since that only gives up a short cut. And code that is
`guessing` sees typical values and leaves no guards, so whatever it chooses must be right for any size.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Monomial = tuple[int, ...]  # the numbers of its atoms, in order
Terms = dict[Monomial, Any]
_Int = int if TYPE_CHECKING else object  # a real subclass would give its value to C code unseen

# A smaller size is planned as if it were this, since it will grow. It is prime, so that nothing lines up by chance.
LEAST_TYPICAL = 37
GOOD_RANGE = 16  # a plan is taken to be good for sizes up to this many times larger or smaller than typical
_HIGHEST_POWER = 8  # that is multiplied out
_RELATIONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}

_is_guessing = ContextVar("is_guessing", default=False)


def guessing(function: Function) -> Function:
    """For a function whose result changes only the speed of a plan."""

    @functools.wraps(function)
    def guess(*arguments: Any, **options: Any) -> Any:
        token = _is_guessing.set(True)
        try:
            return function(*arguments, **options)
        finally:
            _is_guessing.reset(token)

    return guess  # type: ignore[return-value]


class Computed(NamedTuple):
    """`function(sizes, *settings)`, which gives a tuple of ints at each call."""

    function: Callable[..., tuple[int, ...]]
    sizes: tuple[int, ...]
    settings: tuple[Hashable, ...]


class Atom(NamedTuple):
    """One of a call's own numbers, if there is no `source`, or else one of its results."""

    source: Computed | None
    place: int
    value: int
    typical: int


class Symbols:
    """The numbers of a call, the sizes that are made of them, and the guards."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self.numbers = tuple(numbers)
        self.atoms: list[Atom] = []
        self.guards: dict[tuple[int, str, int], None] = {}
        self.free: dict[int, Size] = {}  # the symbols that the computation is written in, by place
        self.is_pinned = False  # whether two formulas were taken for equal
        self.sees_coincidences = True  # whether they can be
        self._sizes: dict[frozenset[tuple[Monomial, Any]], Size] = {}
        self._computed: dict[Computed, tuple[int, ...]] = {}
        self._given: dict[int, Size] = {}

    def given(self, place: int) -> Size:
        if place not in self._given:
            value = self.numbers[place]
            self._given[place] = self._atom(Atom(None, place, value, max(value, LEAST_TYPICAL) if value > 0 else value))
        return self._given[place]

    def symbol(self, place: int) -> int:
        """Let a number vary. Sizes of 0 and 1 change what ops mean, so they have plans of their own."""
        if abs(self.numbers[place]) < 2:
            return self.tie(place, self.numbers[place])
        size = self.free[place] = self.given(place)
        self.guards[(size, ">=", 2) if size.value > 0 else (size, "<", -1)] = None
        return size

    def tie(self, place: int, formula: int) -> int:
        """Say that a number is this in every call, as it is in the present one."""
        assert self.numbers[place] == value_of(formula)
        self.guards[self.given(place), "==", formula] = None
        return formula

    def computed(self, call: Computed) -> tuple[int, ...]:
        if call not in self._computed:
            values, typicals = (
                call.function(tuple(map(pick, call.sizes)), *call.settings) for pick in (value_of, typical)
            )
            pairs = enumerate(zip(values, typicals, strict=True))
            self._computed[call] = tuple(self._atom(Atom(call, place, *pair)) for place, pair in pairs)
        return self._computed[call]

    def take_guards(self) -> dict[tuple[int, str, int], None]:
        taken, self.guards = self.guards, {}
        return taken

    def start_planning(self) -> None:
        """From here on, sizes that are equal only by chance are told apart, unless the graph depends on that."""
        self.sees_coincidences = self.is_pinned
        for size in self.free.values():
            length = size if size.value > 0 else -size
            keep_below(length, GOOD_RANGE * length.typical)
            is_large = length.typical > GOOD_RANGE * LEAST_TYPICAL
            # Guesses rely on its sign, so a stored plan must check that too.
            self.guards[length, ">=", length.typical // GOOD_RANGE if is_large else 2] = None

    def size(self, terms: Terms) -> Any:
        """The one object for a polynomial. That is a plain number if it is constant."""
        terms = {key: int(factor) if factor == int(factor) else factor for key, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if key not in self._sizes:
            self._sizes[key] = Size(self, terms)
        return self._sizes[key]

    def mentioned_in(self, message: str) -> tuple[Size, ...]:
        """The sizes whose formulas stand in it, each in braces."""
        return tuple(size for size in self._sizes.values() if repr(size) in message) if "{" in message else ()

    def _atom(self, atom: Atom) -> Size:
        self.atoms.append(atom)
        return self.size({(len(self.atoms) - 1,): 1})


def _terms(number: Any) -> Terms:
    return number.terms if type(number) is Size else {(): number}


def _as_number(thing: Any) -> Any:
    """A size, a Python number, or None."""
    if type(thing) in (int, Size, float):
        return thing
    return operator.index(thing) if hasattr(thing, "__index__") and not getattr(thing, "ndim", 0) else None


def _arithmetic(name: str, on_terms: Callable[[Terms, Terms], Terms]) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if (other := _as_number(other)) is None:
            return NotImplemented
        if type(other) is float and not (_is_guessing.get() and math.isfinite(other)):
            return getattr(float(self), name)(other)
        found = self.known.get(key := (name, other))
        if found is None:
            found = self.known[key] = self.symbols.size(on_terms(self.terms, _terms(other)))
        return found

    return method


def _sum(a: Terms, b: Terms, scale: Any = 1) -> Terms:
    return a | {key: a.get(key, 0) + scale * factor for key, factor in b.items()}


def _product(a: Terms, b: Terms) -> Terms:
    terms: Terms = {}
    for left, x in a.items():
        for right, y in b.items():
            key = tuple(sorted(left + right))
            terms[key] = terms.get(key, 0) + x * y
    return terms


def _leading(terms: Terms) -> Monomial:
    return max(terms, key=lambda key: (len(key), key[::-1]))


def _long_division(a: Any, b: Any) -> tuple[Any, Any]:
    """A quotient and a remainder as polynomials, which need not be in range."""
    if type(a) is not Size:
        return 0, a
    if (found := a.known.get(("divided", b))) is None:
        divisor, rest, whole, left = _terms(b), dict(a.terms), Terms(), Terms()
        lead = _leading(divisor)
        while rest:
            key = _leading(rest)
            if Counter(lead) - Counter(key) or rest[key] % divisor[lead]:
                left[key] = rest.pop(key)
                continue
            step = {tuple(sorted((Counter(key) - Counter(lead)).elements())): rest[key] // divisor[lead]}
            whole |= step
            rest = {key: factor for key, factor in _sum(rest, _product(step, divisor), -1).items() if factor}
        found = a.known["divided", b] = a.symbols.size(whole), a.symbols.size(left)
    return found


def _floor_divided(sizes: tuple[int, ...]) -> tuple[int]:
    return (sizes[0] // sizes[1],)


def _floor_divide(a: Any, b: Any) -> Any:
    whole, rest = _long_division(a, b)
    if type(rest) is not Size and (rest == 0 or type(b) is not Size):
        return whole + (rest and rest // b)
    return typical(a) // typical(b) if _is_guessing.get() else per_call(_floor_divided, (a, b))[0]


def _remainder(a: Any, b: Any) -> Any:
    rest = _long_division(a, b)[1]
    if type(rest) is not Size and (rest == 0 or type(b) is not Size):
        return rest and rest % b
    return typical(a) % typical(b) if _is_guessing.get() else a - _floor_divide(a, b) * b


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    """This reads coordinates off a position, so it prefers a guard to a result that hides its factors."""
    whole, rest = _long_division(a, b)
    if type(b) is Size and not _is_guessing.get():
        for borrowed in (0, 1):
            if 0 <= value_of(rest + borrowed * b) < b.value and 0 <= rest + borrowed * b < b:
                return whole - borrowed, rest + borrowed * b
    return _floor_divide(a, b), _remainder(a, b)


def _true_divide(a: Any, b: Any) -> Any:
    if not _is_guessing.get():
        return float(a) / float(b)
    return typical(a) / b.typical if type(b) is Size else a * (1 / b)


def _power(a: Any, b: Any) -> Any:
    return math.prod([a] * b) if type(b) is int and 0 < b <= _HIGHEST_POWER else fixed(a) ** fixed(b)


def _is_less(a: Any, b: Any) -> bool:
    if _is_guessing.get():
        return bool(typical(a) < typical(b))
    is_less = bool(value_of(a) < value_of(b))
    (a if type(a) is Size else b).symbols.guards[a, "<" if is_less else ">=", b] = None
    return is_less


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Size, Any], Any], Callable[[Size, Any], Any]]:
    return (
        lambda self, other: NotImplemented if (x := _as_number(other)) is None else function(self, x),
        lambda self, other: NotImplemented if (x := _as_number(other)) is None else function(x, self),
    )


class Size(_Int):  # type: ignore[misc, valid-type]
    """Its factors are floats only in a guess, such as a count of cycles."""

    __slots__ = ("known", "symbols", "terms", "typical", "value")
    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(self, symbols: Symbols, terms: Terms) -> None:
        self.symbols, self.terms = symbols, terms
        self.known: dict[Hashable, Any] = {}  # results of arithmetic on it
        atoms = [([symbols.atoms[n] for n in key], factor) for key, factor in terms.items()]
        self.value = sum(factor * math.prod(atom.value for atom in key) for key, factor in atoms)
        guess = sum(factor * math.prod(atom.typical for atom in key) for key, factor in atoms)
        self.typical = guess if guess * self.value > 0 else self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    __add__ = __radd__ = _arithmetic("__add__", _sum)
    __sub__ = _arithmetic("__sub__", lambda a, b: _sum(a, b, -1))
    __rsub__ = _arithmetic("__rsub__", lambda a, b: _sum(b, a, -1))
    __mul__ = __rmul__ = _arithmetic("__mul__", _product)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(_remainder)
    __divmod__, __rdivmod__ = _both_ways(_divmod)
    __truediv__, __rtruediv__ = _both_ways(_true_divide)
    __pow__, __rpow__ = _both_ways(_power)
    __lt__, __gt__ = _both_ways(_is_less)
    __ge__, __le__ = _both_ways(lambda a, b: not _is_less(a, b))

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if (other := _as_number(other)) is None:
            return False
        symbols, is_zero = self.symbols, type(other) is not Size and other == 0
        if self.value != value_of(other):
            if is_zero:
                symbols.guards[self, "!=", 0] = None
            return False
        if is_zero or symbols.sees_coincidences:
            symbols.guards[self, "==", other] = None
            symbols.is_pinned = True
        return is_zero or symbols.sees_coincidences

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __index__(self) -> int:
        if not _is_guessing.get():
            self.symbols.is_pinned = self.symbols.sees_coincidences = True
        return int(fixed(self))

    def __float__(self) -> float:
        return float(self.typical if _is_guessing.get() else self.__index__())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(name)
        return getattr(self.__index__(), name)

    def __repr__(self) -> str:
        return f"{{{self.text(self._name)}}}"

    def text(self, name: Callable[[int], str]) -> str:
        """As Python, with a name for each atom."""
        terms = sorted(self.terms.items(), reverse=True)
        return "+".join("*".join([*[repr(k)] * (k != 1 or not key), *map(name, key)]) for key, k in terms)

    def _name(self, number: int) -> str:
        source, place, *_ = self.symbols.atoms[number]
        return f"s{place}" if source is None else _unbraced(f"{source.function.__name__}{source.sizes}[{place}]")


def _unbraced(text: str) -> str:
    return text.replace("{", "").replace("}", "")


def varies(*numbers: Any) -> bool:
    return Size in map(type, numbers)


def value_of(number: Any) -> Any:
    """In the call that is being planned. It leaves no guard."""
    return number.value if type(number) is Size else number


def holds(a: int, relation: str, b: int) -> bool:
    """Whether the call that is being planned passes a guard."""
    return _RELATIONS[relation](value_of(a), value_of(b))


def typical(number: Any) -> Any:
    return number.typical if type(number) is Size else number


def fixed(number: Any) -> Any:
    """As a plain number, for the calls in which it has its present value."""
    if type(number) is not Size or _is_guessing.get():
        return typical(number)
    number.symbols.guards[number, "==", number.value] = None
    return number.value


def keep_below(size: int, limit: int) -> None:
    """Leave calls in which it is larger, and larger than now, to another plan."""
    if type(size) is Size:
        size.symbols.guards[size, "<", max(limit, size.value + 1)] = None


def per_call(function: Callable[..., tuple[int, ...]], sizes: Iterable[Any], *settings: Hashable) -> tuple[int, ...]:
    """`function(sizes, *settings)`, run at each call if a size varies. It must be a module's own, to be stored."""
    sizes = tuple(sizes)
    for size in sizes:
        if type(size) is Size:
            return size.symbols.computed(Computed(function, sizes, settings))
    return function(sizes, *settings)


def _largest(sizes: tuple[int, ...]) -> tuple[int]:
    return (max(sizes),)


def largest(sizes: Iterable[int], least: int = 0) -> int:
    """`max`, with no guard."""
    distinct = dict.fromkeys(sizes)
    varying = [size for size in distinct if type(size) is Size]
    least = max([least, *(size for size in distinct if type(size) is not Size)])
    return per_call(_largest, (least, *varying))[0] if varying else least


def smallest(sizes: Iterable[int], most: int) -> int:
    """`min`, with no guard."""
    return -largest((-size for size in sizes), -most)


def differ(a: int, b: int) -> bool:
    """`a != b`, with a guard either way. It is for where equal sizes change a result."""
    return bool(a - b)


def quotient(a: int, b: int) -> int | None:
    """`a / b`, if that is whole for any size."""
    whole, rest = _long_division(a, b) if varies(a, b) else divmod(a, b)
    return None if type(rest) is Size or rest else whole


def common_factor(a: int, b: int) -> int:
    """A divisor of both for any size. For plain numbers, it is the greatest."""
    if not varies(a, b):
        return math.gcd(a, b)
    if quotient(a, b) is not None or quotient(b, a) is not None:
        return b if quotient(a, b) is not None else a
    terms = [*_terms(a).items(), *_terms(b).items()]
    shared = functools.reduce(operator.and_, (Counter(key) for key, _ in terms))
    symbols = next(size.symbols for size in (a, b) if type(size) is Size)
    return symbols.size({tuple(sorted(shared.elements())): math.gcd(*(factor for _, factor in terms))})


def never_exceeds(a: int, b: int) -> bool:
    """`a <= b`, if that goes on holding as sizes grow. Only True leaves a guard."""
    room = b - a
    if type(room) is Size:
        degree = max(map(len, room.terms))
        if room.value < 0 or any(factor < 0 for key, factor in room.terms.items() if len(key) == degree):
            return False
        room.symbols.guards[room, ">=", 0] = None
        return True
    return room >= 0
