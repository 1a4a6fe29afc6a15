"""A case is a workload on given operands. Its name says all that is needed to run it again.

`fused/dense_relu/f32/128x768t,768x3072w,3072w/cold` is the group, the workload, the type, the operands and the state
of the machine: `warm`, `cold` (caches flushed before each call) or `paused` (asleep before each call).
After an operand's shape come any of these letters:

  w  a constant, which an engine may pack ahead      t  stored with its last two dims swapped
  s  every second element of a wider array           p  rows that start a power of two apart
  q  values that int4 holds exactly                  z90  90% zeros
"""

import math
import re
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import WORKLOADS, Work, Workload
from dotfuse.ir.types import BY_NAME

STATES = ("warm", "cold", "paused")


class Operand(NamedTuple):
    shape: tuple[int, ...]
    marks: str = ""

    def __str__(self):
        return "x".join(map(str, self.shape)) + self.marks

    @property
    def constant(self) -> bool:
        return "w" in self.marks

    @property
    def zeros(self) -> float:
        return int(self.marks.partition("z")[2] or 0) / 100

    @property
    def stored_shape(self) -> tuple[int, ...]:
        *outer, last = (*self.shape[:-2], *self.shape[:-3:-1]) if "t" in self.marks else self.shape
        last *= 2 if "s" in self.marks else 1
        return (*outer, 1 << last.bit_length() if "p" in self.marks else last)

    def view(self, stored):
        """The operand inside the array of `stored_shape`, for NumPy, JAX and PyTorch alike."""
        if {"s", "p"} & set(self.marks):
            step = 2 if "s" in self.marks else 1
            stored = stored[..., : self.shape[-2 if "t" in self.marks else -1] * step : step]
        return stored.swapaxes(-1, -2) if "t" in self.marks else stored


class Case(NamedTuple):
    kind: str
    type: str
    operands: tuple[Operand, ...]
    state: str = "warm"

    def __str__(self):
        return "/".join([self.workload.group, self.kind, self.type, ",".join(map(str, self.operands)), self.state])

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.kind]

    @property
    def dtype(self) -> np.dtype:
        return BY_NAME[self.type]

    @property
    def work(self) -> Work:
        return self.workload.work(*(operand.shape for operand in self.operands))

    @property
    def flops(self) -> int:
        return self.work.flops * (4 if self.dtype.kind == "c" else 1)

    @property
    def bytes(self) -> int:
        """Each operand read once and the result written once."""
        result_size = max(self.dtype.itemsize, 4) if self.flops and self.dtype.kind in "iu" else self.dtype.itemsize
        read = sum(math.prod(operand.shape) for operand in self.operands)
        return read * self.dtype.itemsize + self.work.results * result_size


def parse_case(name: str) -> Case:
    """The group and the state may be left out."""
    found = re.fullmatch(rf"(?:\w+/)??(\w+)/(\w+)/(\d[\w,]*)(?:/({'|'.join(STATES)}))?", name)
    if not found or found[1] not in WORKLOADS or found[2] not in BY_NAME:
        raise ValueError(f"{name!r} is not WORKLOAD/TYPE/OPERANDS, with a workload from: {', '.join(WORKLOADS)}")
    case = Case(found[1], found[2], tuple(map(_operand, found[3].split(","))), found[4] or "warm")
    if len(case.operands) != (count := case.workload.function.__code__.co_argcount - 1):
        raise ValueError(f"{case.kind} takes {count} operands, but {name!r} has {len(case.operands)}")
    return case


def _operand(text: str) -> Operand:
    if not (found := re.fullmatch(r"([1-9]\d*(?:x[1-9]\d*)*)([wtspq]*(?:z\d\d?)?)", text)):
        raise ValueError(f"{text!r} is not an operand such as 128x64 or 128x64wt")
    return Operand(tuple(map(int, found[1].split("x"))), found[2])
