"""The launchers of one part: one for each set of sizes, and for each set of frozen weights."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from dotfuse.frontends.torch import cpp_objects
from dotfuse.frontends.torch.running.freezing import edition_of, snapshot
from dotfuse.frontends.torch.running.launcher import Launcher, make_launcher, make_template
from dotfuse.frontends.torch.running.symbols import is_size, numbers_of
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.trace import AtenTrace, AtenValue
from dotfuse.reuse.templates import Match, Templates
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.parallel.forks import RenewedLock
from dotfuse.runtime.routine import call_on_openmp

Kept = TypeVar("Kept")

KEPT_TEMPLATES = 64  # families of them: one for each set of weights and of float arguments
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
        self.part = part
        self.literals = {value: trace.constants[value] for value in part.inputs if value in trace.constants}
        weights = trace.weights if cpp_objects.are_known() else ()
        self.frozen = {value: number for number, value in enumerate(part.inputs) if value in weights}
        limit = min(max(KEPT_STEPS // (len(part.steps) + 1), KEPT_LAUNCHERS[0]), KEPT_LAUNCHERS[-1])
        self.launchers: Cache[tuple[Hashable, Hashable], Launcher] = Cache(limit)
        self.templates: Cache[tuple[Hashable, Hashable], Templates[Launcher]] = Cache(KEPT_TEMPLATES)
        inputs = [
            (number, x) for number, x in enumerate(part.inputs) if x not in self.frozen and x not in self.literals
        ]
        self.sized = {x: number for number, x in inputs if x.is_tensor or is_size(x)}
        self.settings = [number for number, x in inputs if x not in self.sized]  # floats and bools
        self.varies = any(formula is not None for x in self.sized for formula in x.formulas)
        self.repaid: Hashable = None  # the sizes that are to have a plan of their own at their next call
        self.instances: dict[tuple[int, ...], _Instance] = {}
        self.lock = RenewedLock()

    def prepare(self, key: tuple[Hashable, Hashable], arguments: Sequence[Any]) -> Launcher:
        with self.lock:
            if self.frozen and not self.stays_frozen([arguments[number] for number in self.frozen.values()], key[1]):
                key = key[0], True
            if (launcher := self.launchers.get(key)) is None:
                launcher = self.from_template(key, arguments) if self.varies and key[0] != self.repaid else None
                launcher = launcher or make_launcher(self.part, arguments, self.constants(key[1], arguments))
                self.launchers.add(key, launcher, vars(launcher)["holdings"]())
            return launcher

    def constants(self, stamp: Hashable, arguments: Sequence[Any]) -> dict[AtenValue, np.ndarray]:
        weights = {} if stamp is True else {value: arguments[number] for value, number in self.frozen.items()}
        constants = {value: snapshot(tensor) for value, tensor in self.literals.items()}
        return constants | {x: snapshot(w, edition) for x, w in weights.items() if (edition := edition_of(w))}

    def from_template(self, key: tuple[Hashable, Hashable], arguments: Sequence[Any]) -> Launcher | None:
        family = repr([arguments[number] for number in self.settings]), key[1]
        templates = self.templates.get(family) or Templates()
        numbers = numbers_of(list(self.sized), [arguments[number] for number in self.sized.values()])
        if (match := templates.find(numbers)) is None:
            constants = self.constants(key[1], arguments)
            match = templates.add(numbers, partial(make_template, self.part, arguments, constants, list(self.sized)))
            self.templates.add(family, templates, templates.holdings())
        return self.counted(match, key[0]) if match and match.calls_to_repay() else None

    def counted(self, match: Match[Launcher], sizes: Hashable) -> Launcher:
        (template, launch, instance), calls = match, match.calls_to_repay()
        run, extras = call_on_openmp(instance.encoded), template.filled(template.extras, instance.values)
        plans, held = weakref.ref(self), partial(launch, run, extras)

        def launcher(*arguments: Any) -> Sequence[torch.Tensor]:
            nonlocal calls
            calls -= 1
            if calls == 0 and (owner := plans()):
                owner.repaid = sizes
                for key in [key for key in list(owner.launchers) if key[0] == sizes]:
                    owner.launchers.drop(key)
            return held(*arguments)

        vars(launcher).update(holdings=lambda: [(held, 2 * len(instance.encoded.words))])
        return launcher

    def instance_of(self, weights: Sequence[torch.Tensor]) -> _Instance:
        identity = tuple(map(id, weights))

        def forget(_: weakref.ref) -> None:
            if gone := self.instances.pop(identity, None):
                _dropped(self.launchers, gone.stamp)
                _dropped(self.templates, gone.stamp)

        if identity not in self.instances:
            self.instances[identity] = _Instance([weakref.ref(weight, forget) for weight in weights])
        return self.instances[identity]

    def stays_frozen(self, weights: Sequence[torch.Tensor], stamp: Hashable) -> bool:
        """Move these weights' launchers to a new stamp, or drop them if the weights have changed."""
        instance = self.instance_of(weights)
        if instance.changes <= MAX_REFREEZES and instance.stamp != stamp:
            editions = list(map(edition_of, weights))
            launchers, templates = _dropped(self.launchers, instance.stamp), _dropped(self.templates, instance.stamp)
            if editions == instance.editions:
                for settings, family in templates.items():
                    self.templates.add((settings, stamp), family, family.holdings())
                for sizes, launcher in launchers.items():
                    self.launchers.add((sizes, stamp), launcher, vars(launcher)["holdings"]())
            elif instance.editions:
                instance.changes += 1
            instance.stamp, instance.editions = stamp, editions
        return instance.changes <= MAX_REFREEZES


def _dropped(cache: Cache[tuple[Hashable, Hashable], Kept], stamp: Hashable) -> dict[Hashable, Kept]:
    """Gives what was dropped, by the rest of its key."""
    keys = [key for key in list(cache) if key[1] == stamp]
    return {key[0]: kept for key in keys if (kept := cache.drop(key))}
