"""Random NumPy programs on random shapes, strides and types, as source text that a failure can print.

Values are kept to small whole numbers, which their types hold exactly. So any order of summation gives the same
answer, and every step but a last inexact one must agree with NumPy to the bit.
"""

import math
import random
from typing import NamedTuple

import numpy as np
from numpy_checks import BF16, check, copy_of, plainly

DTYPES = ["f4"] * 5 + ["f8", "f8", "i4", "i8", "i1", "u1", "i2", "u4", "?", "c8", "f2", BF16]
SIZES = [1, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 65]
LARGE_SIZES = [3, 12, 48, 64, 100, 129, 256, 300, 520]  # enough for packing, blocks, chains and threads
LARGEST, LARGEST_NARROW = 2000, 15  # a product of two such values, plus a third, is still exact
ENDINGS = [
    "np.tanh({} / 7)",
    "np.exp(-abs({}) / 9)",
    "np.sqrt(abs({}))",
    "{} / 3",
    "np.log1p(abs({}))",
    "np.sin({} % 8)",
]


class Program(NamedTuple):
    source: str
    arguments: list

    def function(self):
        scope = {"np": np}
        exec(self.source, scope)
        return scope["program"]

    def __str__(self):
        lines = [f"# v{n}: {a.dtype}{a.shape} strides {a.strides}" for n, a in enumerate(self.arguments)]
        return "\n".join([*lines, self.source])


class _Writer:
    def __init__(self, seed, large):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.sizes = self.random.choices(LARGE_SIZES if large else SIZES, k=3) + [0] * (self.random.random() < 0.04)
        self.limit = 400_000 if large else 20_000
        self.dtypes = self.random.choices(DTYPES, k=2)
        self.values, self.arguments, self.lines = {}, {}, []

    def array(self, shape, dtype=None, values=None):
        """A new argument, with random strides."""
        if math.prod(shape) > self.limit:
            shape = ()  # NumPy will refuse the line, or it will mean something smaller
        dtype = np.dtype(dtype or self.random.choice(self.dtypes))
        order = self.numbers.permutation(len(shape)) if self.random.random() < 0.4 else np.arange(len(shape))
        steps = self.random.choices([1, 1, 1, 1, 1, 2, -1], k=len(shape))
        spare = self.random.choice([0, 0, 0, 3])
        memory = np.zeros([(shape[dim] + spare) * abs(steps[dim]) for dim in order], dtype)
        array = memory.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
        array = array[(*map(slice, shape), ...)]
        if values is None:
            values = self.numbers.integers(-4 if dtype.kind in "ifc" else 0, 2 if dtype.kind == "b" else 5, shape)
            values = values + 1j * self.numbers.integers(-2, 3, shape) if dtype.kind == "c" else values
        array[...] = values
        if shape and shape[0] and self.random.random() < 0.05:
            array = np.broadcast_to(array[:1], shape)
        name = f"v{len(self.arguments)}"
        self.arguments[name], self.values[name] = array, copy_of(array)
        return name

    def pick(self):
        return self.random.choice(list(self.values)[-4:] if self.random.random() < 0.8 else list(self.values))

    def partner(self, shape):
        """Something that broadcasts to `shape`."""
        fitting = [name for name, value in self.values.items() if value.shape == shape]
        if fitting and self.random.random() < 0.4:
            return self.random.choice(fitting)
        if self.random.random() < 0.25:
            return self.random.choice(["2", "1", "3", "2.0", "-1.0"])
        kept = shape[self.random.choice([0, 0, self.random.randint(0, len(shape))]) :]
        return self.array(tuple(1 if self.random.random() < 0.2 else size for size in kept))

    def key(self, shape):
        def part(size):
            start, stop = sorted(self.random.choices(range(size + 1), k=2))
            options = [":", ":", "::-1", "::2", "1:", ":-1", f"{start}:{stop + 1}", f"{stop}::-3"]
            return self.random.choice([*options, str(self.random.randint(-size, max(size - 1, 0)))])

        return ", ".join(map(part, shape)) or "..."

    def indices(self, size, distinct=False):
        count = self.random.choice(self.sizes)
        values = (
            self.numbers.permutation(size)[:count] if distinct else self.numbers.integers(-size, max(size, 1), count)
        )
        return self.array(values.shape, self.random.choice(["i8", "i4"]), values)

    def elementwise(self, x, shape):
        y, z = self.partner(shape), self.partner(shape)
        forms = [f"{x} {op} {y}" for op in ("+", "+", "-", "*", "*", "//", "%", "<", "==", "&", "^", ">>")]
        forms += [
            f"np.maximum({x}, {y})",
            f"np.minimum({y}, {x})",
            f"np.where({x} > {y}, {z}, {x})",
            f"{x} * {y} + {z}",
        ]
        forms += [f"-{x}", f"abs({x}.real)", f"{x} ** 2", f"np.clip({x}, 0, 3)", f"np.sign({x}.real)"]
        return self.random.choice([*forms, f"{x}.real.astype({self.random.choice(['f4', 'f8', 'i8', 'i4'])!r})"])

    def product(self, x, shape):
        if not shape:
            return x
        size, batch = self.random.choice(self.sizes), shape[:-2] if self.random.random() < 0.5 else ()
        forms = [
            lambda: f"{x} @ {self.array((*batch, shape[-1], size))}",
            lambda: f"{x} @ {self.array((*batch, size, shape[-1]))}.mT + {self.array((size,))}",
            lambda: f"{self.array((*batch, size, shape[-min(len(shape), 2)]))} @ {x}",
            lambda: f"{x} @ {self.array(shape[-1:])}",
            lambda: f"{x} @ {x}.mT",
            lambda: f"np.tensordot({x}, {self.array((size, shape[0]))}, (0, 1))",
            lambda: f"np.einsum('...i,...i->...', {x}, {self.array(shape)})",
        ]
        return self.random.choice(forms)()

    def reduction(self, x, shape):
        axes = tuple(self.random.sample(range(len(shape)), self.random.randint(min(1, len(shape)), len(shape))))
        forms = [
            f"{x}.{name}({axes}, keepdims={self.random.random() < 0.5})" for name in ("sum", "sum", "max", "min", "any")
        ]
        axis = axes[0] if axes else None
        forms += [f"{x} - {x}.{name}({axis}, keepdims=True)" for name in ("sum", "max")]
        return self.random.choice([*forms, f"{x}.argmax({axis})", f"{x}.cumsum({axis})", f"np.sort({x}, {axis})"])

    def movement(self, x, shape):
        axis = self.random.randrange(max(len(shape), 1))
        forms = [
            lambda: f"{x}[{self.key(shape)}]",
            lambda: f"{x}[{self.key(shape)}]",
            lambda: f"{x}.transpose({self.numbers.permutation(len(shape)).tolist()})",
            lambda: f"{x}.reshape({self.random.sample(shape, len(shape))})",
            lambda: f"{x}.reshape({[*shape[:axis], math.prod(shape[axis:])]})",
            lambda: f"np.expand_dims({x}, {axis})",
            lambda: f"np.concatenate([{x}, {self.array(shape)}[::-1]], {axis})",
            lambda: f"np.stack([{x}, {x} * 2], {axis})",
            lambda: f"np.pad({x}, {(self.random.randint(0, 2), self.random.randint(0, 2))})",
            lambda: f"np.roll({x}, {self.random.randint(-3, 3)}, {axis})",
            lambda: f"np.repeat({x}, 2, {axis})",
            lambda: f"np.tril({x})",
            lambda: f"np.take({x}, {self.indices(shape[axis] if shape else 1)}, {axis})",
        ]
        return self.random.choice(forms)()

    def write(self, x, shape):
        """A statement. Values are converted first where NumPy would refuse, or would leave the result to the CPU."""
        key = self.key(shape)
        try:
            part = eval(f"{x}[{key}]", self.values).shape
        except IndexError:
            key, part = "...", shape
        finally:
            self.values.pop("__builtins__", None)
        forms = [
            lambda: f"{x}[{key}] = abs(np.real({self.partner(part)})) % 100",
            lambda: f"{x}[{key}] += {self.partner(part)}",
            lambda: f"{x}[...] *= {self.partner(shape)}",
            lambda: f"{x}[{x}.real > 1] = 1",
            lambda: f"{x}[{self.indices(shape[0] if shape else 1, distinct=True)}] += 1",
            lambda: f"np.add.at({x}, {self.indices(shape[0] if shape else 1)}, 1)",
        ]
        return self.random.choice(forms)()

    def attempt(self, line):
        """Keep the line if NumPy accepts it and its values stay exact."""
        scope = {"np": np}
        body = "".join(f"    {statement}\n" for statement in [*self.lines, line])
        exec(f"def trial({', '.join(self.arguments)}):\n{body}    return locals()", scope)
        try:
            values = plainly(scope["trial"], *copy_of(list(self.arguments.values())))
        except (TypeError, ValueError, IndexError, OverflowError):
            return
        for value in values.values():
            if getattr(value, "dtype", object) == np.dtype(object):
                return
            largest = LARGEST_NARROW if value.dtype in (BF16, np.float16) else LARGEST
            if value.size > self.limit or value.ndim > 5 or not (abs(value.astype(np.complex64)) <= largest).all():
                return
        self.lines.append(line)
        self.values = {name: values[name] for name in [*self.values, *values]}


def random_program(seed, steps=6, large=False):
    writer = _Writer(seed, large)
    writer.array(
        tuple(writer.random.choices(writer.sizes, k=writer.random.choice([1, 2, 2, 2] if large else [1, 2, 2, 2, 3])))
    )
    kinds = [writer.elementwise] * 4 + [writer.product, writer.reduction, writer.movement] * 2 + [writer.write]
    made = ["v0"]
    for number in range(steps * 4):
        if len(writer.lines) == steps:
            break
        x = writer.random.choice(made[-2:]) if writer.random.random() < 0.8 else writer.pick()
        kind, name = writer.random.choice(kinds), f"t{number}"
        if kind == writer.write and not (isinstance(writer.values[x], np.ndarray) and writer.values[x].flags.writeable):
            continue
        text = kind(x, writer.values[x].shape)
        writer.attempt(text if kind == writer.write else f"{name} = {text}")
        made += [name] * (name in writer.values)
    results = sorted({made[-1], writer.random.choice(made)})
    if writer.values[made[-1]].dtype.kind == "f":
        results[writer.random.randrange(len(results))] = writer.random.choice(ENDINGS).format(made[-1])
    body = "".join(f"    {line}\n" for line in [*writer.lines, f"return {', '.join(results)}"])
    return Program(f"def program({', '.join(writer.arguments)}):\n{body}", list(writer.arguments.values()))


def check_program(seed, steps=6, large=False):
    program = random_program(seed, steps, large)
    try:
        check(program.function(), *program.arguments, ulps=4)
    except Exception as error:
        error.add_note(f"seed {seed}:\n{program}")
        raise
