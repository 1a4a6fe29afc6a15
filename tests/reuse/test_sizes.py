"""Arithmetic on sizes agrees with that on ints, in every call that passes the guards."""

import operator
import random

import pytest

from dotfuse.ir.evaluator import evaluator
from dotfuse.ir.layout import clamped
from dotfuse.ir.sizes import Symbols, common_factor, guessing, largest, never_exceeds, quotient

STEPS = [
    *[operator.add, operator.sub, operator.mul] * 3,
    *(operator.floordiv, operator.mod, min, max, lambda a, b: divmod(a, b)[0], lambda a, b: divmod(a, b)[1]),
    *(lambda a, b: abs(a), lambda a, b: a if b else -a, lambda a, b: largest([a, b]), lambda a, b: a + (a <= b)),
]


def computed(seed, numbers):
    rng, values = random.Random(seed), [*numbers, 3, 8]
    for _ in range(8):
        values.append(rng.choice(STEPS)(rng.choice(values), rng.choice(values)))
    return values


def test_formulas_give_what_ints_give():
    rng, served = random.Random(0), 0
    for seed in range(400):
        symbols = Symbols([rng.randint(2, 30), rng.randint(2, 30)])
        try:
            evaluate = evaluator(symbols, computed(seed, [symbols.symbol(0), symbols.symbol(1)]))
        except ZeroDivisionError:
            continue
        for numbers in [symbols.numbers, *([rng.randint(0, 30), rng.randint(0, 30)] for _ in range(20))]:
            try:
                expected = tuple(computed(seed, numbers))
            except ZeroDivisionError:
                continue
            found = evaluate(numbers)
            assert found == expected or (found is None and numbers is not symbols.numbers)
            served += found is not None
    assert served > 3000


def sizes():
    symbols = Symbols([6, 10])
    return symbols, symbols.symbol(0), symbols.symbol(1)


def test_what_holds_for_any_size_leaves_no_narrow_guard():
    symbols, b, n = sizes()
    assert (b * n * 12) // (4 * n) is 3 * b and (n + 1) * b - b is b * n
    assert quotient(12 * b * n, 3 * n) is 4 * b and quotient(b, 2) is None
    assert common_factor(12 * b * n, 8 * n) is 4 * n
    assert never_exceeds(n, b * n) and not never_exceeds(n, 1000)
    assert guessing(lambda: n > 20 and n % 37 == 0)()
    assert evaluator(symbols, [n // 4])([2, 100_001]) == (25_000,)


@pytest.mark.parametrize("look", [int, float, range, lambda n: n / 2, lambda n: n.bit_length(), lambda n: n == 10])
def test_looking_at_a_value_pins_it(look):
    symbols, _, n = sizes()
    look(n)
    evaluate = evaluator(symbols, [n])
    assert (evaluate([7, 10]), evaluate([6, 11])) == ((10,), None)


def test_slices_are_clamped_as_in_python():
    ends = [None, -9, -2, 0, 3, 9]
    for size, start, stop, step in ((n, a, b, c) for n in (0, 1, 5) for a in ends for b in ends for c in (1, 2)):
        taken = clamped(size, start, stop, step)
        assert [taken.start + n * step for n in range(taken.length)] == list(range(size))[start:stop:step]
