"""The launchers of one part: one for each set of sizes, and for each set of frozen weights."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dotfuse.frontends.torch import padding
from dotfuse.frontends.torch.launcher import Launcher, make_launcher
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.tensors import as_array
from dotfuse.frontends.torch.trace import Trace, Value
from dotfuse.runtime.caches import Cache, note_weight
from dotfuse.runtime.forks import RenewedLock

# A part keeps launchers up to this many steps in all, so a small part keeps more of them than a whole model does.
KEPT_STEPS = 1 << 15
KEPT_LAUNCHERS = range(64, 2049)
# Weights that change more often than this are read at each call, since packing them again costs more than it saves.
MAX_REFREEZES = 2

# Packed copies go by the identity of an array, so every graph and size must see one array for one weight.
_snapshots: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


def forget_snapshots() -> None:
    _snapshots.clear()


def version_of(weight: torch.Tensor) -> int | None:
    return None if weight.is_inference() else weight._version


def _snapshot(weight: torch.Tensor) -> np.ndarray:
    """The weight's own memory. The array keeps it alive, so no other tensor can appear at its address."""
    key = weight.data_ptr(), version_of(weight), weight.dtype, weight.shape, weight.stride()
    note_weight(array := _snapshots.setdefault(key, as_array(weight)))
    return array


@dataclass
class _Instance:
    """One module's weights."""

    stamp: Hashable  # their addresses and versions
    watchers: list[weakref.ref]
    changes: int = 0


class Plans:
    """A key is the sizes of a call and the stamp of its weights."""

    def __init__(self, part: Part, trace: Trace) -> None:
        self.part, self.growing = part, padding.growing_input(part)
        self.literals = {value: trace.constants[value] for value in part.inputs if value in trace.constants}
        self.frozen = {value: number for number, value in enumerate(part.inputs) if value in trace.weights}
        limit = min(max(KEPT_STEPS // (len(part.steps) + 1), KEPT_LAUNCHERS[0]), KEPT_LAUNCHERS[-1])
        self.launchers: Cache[tuple[Hashable, Hashable], Launcher] = Cache(limit)
        self.instances: dict[tuple[int, ...], _Instance] = {}
        self.lock = RenewedLock()

    def prepare(self, key: tuple[Hashable, Hashable], arguments: Sequence[Any]) -> Launcher:
        with self.lock:
            weights: dict[Value, torch.Tensor] = {value: arguments[number] for value, number in self.frozen.items()}
            if weights and self.instance_of(list(weights.values()), key[1]).changes > MAX_REFREEZES:
                key, weights = (key[0], ()), {}
            padded = self.padding_for(arguments)
            shared = (self.padded_sizes(arguments, padded[1]), key[1]) if padded else key
            launcher = self.launchers.get(key) or self.launchers.get(shared)
            if launcher is None:
                constants = {value: _snapshot(tensor) for value, tensor in (self.literals | weights).items()}
                launcher = make_launcher(self.part, arguments, constants, padded)
            for name in dict.fromkeys((shared, key)):
                if name not in self.launchers:
                    self.launchers.add(name, launcher, vars(launcher)["routine"].holdings)
            return launcher

    def padding_for(self, arguments: Sequence[Any]) -> tuple[int, int] | None:
        if self.growing is None or (amount := padding.amount_for(self.part, self.growing, arguments)) is None:
            return None
        return self.growing, amount

    def padded_sizes(self, arguments: Sequence[Any], amount: int) -> Hashable:
        def sizes(value: Value, argument: Any) -> Hashable:
            if value.varying_dims:
                return padding.padded_shape(value, argument.shape, amount)
            return (argument.shape, argument.stride()) if value.is_tensor else argument + amount

        return "padded", *map(sizes, self.part.inputs, arguments)

    def instance_of(self, weights: Sequence[torch.Tensor], stamp: Hashable) -> _Instance:
        identity = tuple(map(id, weights))

        def forget(_: weakref.ref) -> None:
            if gone := self.instances.pop(identity, None):
                self.drop(gone.stamp)

        if identity not in self.instances:
            self.instances[identity] = _Instance(stamp, [weakref.ref(weight, forget) for weight in weights])
        instance = self.instances[identity]
        if instance.stamp != stamp:
            self.drop(instance.stamp)
            instance.stamp = stamp
            instance.changes += 1
        return instance

    def drop(self, stamp: Hashable) -> None:
        for key in list(self.launchers):
            if key[1] == stamp:
                self.launchers.drop(key)
