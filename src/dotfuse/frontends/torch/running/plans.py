"""The launchers of one part: one for each set of sizes, and for each set of frozen weights."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dotfuse.frontends.torch import cpp_objects
from dotfuse.frontends.torch.running import padding
from dotfuse.frontends.torch.running.freezing import edition_of, snapshot
from dotfuse.frontends.torch.running.launcher import Launcher, make_launcher
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.trace import AtenTrace, AtenValue
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.parallel.forks import RenewedLock

# A part keeps launchers up to this many steps in all, so a small part keeps more of them than a whole model does.
KEPT_STEPS = 1 << 15
KEPT_LAUNCHERS = range(64, 2049)
# Weights that change more often than this are read at each call, since packing them again costs more than it saves.
MAX_REFREEZES = 2


@dataclass
class _Instance:
    """One module's weights."""

    watchers: list[weakref.ref]
    stamp: Hashable = None  # as in the keys of its launchers
    editions: Sequence[Hashable] = ()
    changes: int = 0


class Plans:
    """A key is the sizes of a call and the stamp of its weights, which is True if none is frozen."""

    def __init__(self, part: Part, trace: AtenTrace) -> None:
        self.part, self.growing = part, padding.growing_input(part)
        self.literals = {value: trace.constants[value] for value in part.inputs if value in trace.constants}
        weights = trace.weights if cpp_objects.are_known() else ()
        self.frozen = {value: number for number, value in enumerate(part.inputs) if value in weights}
        limit = min(max(KEPT_STEPS // (len(part.steps) + 1), KEPT_LAUNCHERS[0]), KEPT_LAUNCHERS[-1])
        self.launchers: Cache[tuple[Hashable, Hashable], Launcher] = Cache(limit)
        self.instances: dict[tuple[int, ...], _Instance] = {}
        self.lock = RenewedLock()

    def prepare(self, key: tuple[Hashable, Hashable], arguments: Sequence[Any]) -> Launcher:
        with self.lock:
            weights: dict[AtenValue, torch.Tensor] = {value: arguments[number] for value, number in self.frozen.items()}
            if weights and not self.stays_frozen(list(weights.values()), key[1]):
                key, weights = (key[0], True), {}
            padded = self.padding_for(arguments)
            shared = (self.padded_sizes(arguments, padded[1]), key[1]) if padded else key
            launcher = self.launchers.get(key) or self.launchers.get(shared)
            if launcher is None:
                constants = {value: snapshot(tensor) for value, tensor in self.literals.items()}
                constants |= {
                    x: snapshot(weight, edition) for x, weight in weights.items() if (edition := edition_of(weight))
                }
                launcher = make_launcher(self.part, arguments, constants, padded)
            self.keep(shared, launcher)
            self.keep(key, launcher)
            return launcher

    def keep(self, key: tuple[Hashable, Hashable], launcher: Launcher) -> None:
        if key not in self.launchers:
            self.launchers.add(key, launcher, vars(launcher)["routine"].holdings)

    def padding_for(self, arguments: Sequence[Any]) -> tuple[int, int] | None:
        if self.growing is None or (amount := padding.amount_for(self.part, self.growing, arguments)) is None:
            return None
        return self.growing, amount

    def padded_sizes(self, arguments: Sequence[Any], amount: int) -> Hashable:
        def sizes(value: AtenValue, argument: Any) -> Hashable:
            if value.varying_dims:
                return padding.padded_shape(value, argument.shape, amount)
            return (argument.shape, argument.stride()) if value.is_tensor else argument + amount

        return "padded", *map(sizes, self.part.inputs, arguments)

    def instance_of(self, weights: Sequence[torch.Tensor]) -> _Instance:
        identity = tuple(map(id, weights))

        def forget(_: weakref.ref) -> None:
            if gone := self.instances.pop(identity, None):
                self.drop(gone.stamp)

        if identity not in self.instances:
            self.instances[identity] = _Instance([weakref.ref(weight, forget) for weight in weights])
        return self.instances[identity]

    def stays_frozen(self, weights: Sequence[torch.Tensor], stamp: Hashable) -> bool:
        """Move these weights' launchers to a new stamp, or drop them if the weights have changed."""
        instance = self.instance_of(weights)
        if instance.changes <= MAX_REFREEZES and instance.stamp != stamp:
            editions = list(map(edition_of, weights))
            launchers = self.drop(instance.stamp)
            if editions == instance.editions:
                for sizes, launcher in launchers.items():
                    self.keep((sizes, stamp), launcher)
            elif instance.editions:
                instance.changes += 1
            instance.stamp, instance.editions = stamp, editions
        return instance.changes <= MAX_REFREEZES

    def drop(self, stamp: Hashable) -> dict[Hashable, Launcher]:
        """Gives what was dropped, by sizes."""
        keys = [key for key in list(self.launchers) if key[1] == stamp]
        return {key[0]: launcher for key in keys if (launcher := self.launchers.drop(key))}
