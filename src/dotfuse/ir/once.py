"""`cached_property` without Python 3.11's lock, which a fork could copy while another thread holds it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Made = TypeVar("Made")


class made_once(Generic[Made]):
    def __init__(self, make: Callable[[Any], Made]) -> None:
        self.make, self.__doc__ = make, make.__doc__

    def __get__(self, instance: Any, owner: type) -> Made:
        if instance is None:
            return cast(Made, self)
        return vars(instance).setdefault(self.make.__name__, self.make(instance))
