"""Rent or buy: where sizes keep changing, a small call costs less on NumPy than a trace that is never used again."""

from dotfuse.frontends.numpy.calls import Call, is_lent

TRACED_FIRST = 16  # sets of arguments that are traced whatever their size
_OVERHEAD = 20e-6  # of a call that goes through Python
_LEAST_PER_ELEMENT, _FADING = 1e-9, 0.7


class Rent:
    def __init__(self) -> None:
        self.traces, self.price = 0, 0.0
        self.seconds_per_element = _LEAST_PER_ELEMENT  # of the plain function's arguments

    def bought(self, seconds: float) -> None:
        self.traces, self.price = self.traces + 1, seconds
        # One slow or tiny call must not rule NumPy out for good.
        self.seconds_per_element = max(self.seconds_per_element * _FADING, _LEAST_PER_ELEMENT)

    def is_cheaper(self, call: Call, paid: float) -> bool:
        """Whether the plain function should take a call, when it has taken so many seconds on others like it."""
        if self.traces < TRACED_FIRST or any(map(is_lent, call.leaves)):
            return False
        return paid + self.seconds_per_element * _elements(call) < self.price

    def paid(self, call: Call, seconds: float) -> float:
        """Gives what the call cost in all."""
        self.seconds_per_element = seconds / _elements(call)
        return seconds + _OVERHEAD


def _elements(call: Call) -> int:
    return sum([array.size for array in call.arrays if array is not None]) + 1
