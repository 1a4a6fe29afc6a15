"""Random calls of each covered function. Arguments are chosen by the names of their parameters."""

import inspect
import random

import numpy as np

from numpy_oracle.calls import METHODS, NAMES, UFUNC_METHODS, Call

_DTYPES = [np.dtype(code) for code in "?BbIiLlleffdddFD"]
_SHAPES = [(), (0,), (1,), (3,), (3,), (4,), (3, 3), (3, 3), (2, 3), (3, 1), (0, 3), (2, 3, 3), (3, 1, 2)]
_FLAGS = "keepdims subok copy endpoint retstep returned rowvar bias equal_nan deg right invert sparse include_initial \
    stable descending hermitian full_matrices compute_uv upper wrap writeable overwrite_input return_sign"
_CHOICES = {
    _FLAGS: [True, False, True, False, None, 1],
    "axis axisa axisb axisc axis1 axis2 source destination": [0, 0, 1, -1, -1, -2, None, (0,), (1, 0), (), [0], True],
    "axes": [None, 0, 1, (0, 1), (1, 0), (-1,), (2, 0, 1), (0, 0), (), -1],
    "dtype": [None, *_DTYPES],
    "order": ["C", "F", "A", "K", None, "f", "x"],
    "casting": ["no", "safe", "same_kind", "unsafe", "x"],
    "mode": ["raise", "wrap", "clip", "full", "same", "valid", "edge", "reflect", "mean", "constant", "r", "complete"],
    "kind": [None, "stable", "quicksort", "introselect", "table", "x"],
    "method": ["linear", "lower", "higher", "nearest", "midpoint", "hazen"],
    "side indexing UPLO norm device": ["left", "right", "xy", "ij", "U", "ortho", "cpu", None],
    "k n offset decimals ddof correction num ndmin minlength edge_order kth": [0, 1, 1, 2, 2, -1, 5, 1.5, True, None],
    "shape new_shape newshape reps s window_shape": [3, -1, (3, -1), (2, 3), (3, 3), (), (1,), 0, (2, 1, 3), 2.0],
    "shift repeats pad_width indices_or_sections obj": [0, 1, 2, -1, (1, 2), [0, 2, 1], [1], [], True, 1.5, slice(2)],
    "q": [0, 0.3, 0.5, 1, [0.25, 1], [[0.5]], [], 50, np.float32(0.75)],
    "ord": [None, 0, 1, 2, -1, -2, 3, 0.5, np.inf, -np.inf, "fro", "nuc"],
    "initial rtol atol nan posinf neginf left dx default period rcond tol": [0, 1, 2.5, -1, 300, None, np.float32(2)],
    "like signature": [None],
}  # fmt: skip
_CHOICES = {name: values for names, values in _CHOICES.items() for name in names.split()}
_UFUNC_SIGNATURES = {
    "reduce": lambda array, /, axis=0, dtype=0, out=0, keepdims=0, initial=0, where=0: 0,
    "accumulate": lambda array, /, axis=0, dtype=0, out=0: 0,
    "reduceat": lambda array, /, indices, axis=0, dtype=0, out=0: 0,
    "outer": lambda a, b, /, *, dtype=0, out=0: 0,
    "at": lambda a, indices, b, /: 0,
    1: lambda x, /, out=0, *, where=0, dtype=0, casting=0, order=0: 0,
    2: lambda x, y, /, out=0, *, where=0, dtype=0, casting=0, order=0: 0,
}
_REDUCERS = "add subtract multiply divide maximum fmin logical_or logical_xor bitwise_and logaddexp hypot equal"


class _Draw(random.Random):
    """The arrays of one call mostly share a shape and a type, so that NumPy takes them."""

    def start(self):
        self.shape, self.dtype, self.is_special = self.choice(_SHAPES), self.choice(_DTYPES), self.random() < 0.3

    def array(self, dtype=None, shape=None):
        dtype = np.dtype(dtype or (self.dtype if self.random() < 0.6 else self.choice(_DTYPES)).str)
        shape = shape if shape is not None else self.shape if self.random() < 0.7 else self.choice(_SHAPES)
        pool = [0, 1, 1, 2, 2] + [-1, -2] * (dtype.kind != "u") + [0.5, -1.25, 2.75] * (dtype.kind in "fc")
        if self.is_special:
            pool += {"f": [np.nan, np.inf, -np.inf, -0.0], "c": [1j], "b": []}.get(dtype.kind, [100, 127])
        pool += [1 + 2j, -0.5j] * (dtype.kind == "c")
        x = np.array(self.choices(pool, k=int(np.prod(shape)))).astype(dtype).reshape(shape)
        return self.choice([x, x, x, x.copy("F"), np.flip(np.flip(x).copy())]) if shape else self.choice([x, x[()]])

    def argument(self, name, is_first=False):
        if name in _CHOICES and not is_first:
            return self.choice(_CHOICES[name])
        if name in ("arrays", "tup", "keys", "choices", "choicelist", "condlist"):
            return [self.array("?" if name == "condlist" and self.random() < 0.8 else None) for _ in range(2)]
        if name == "out":
            return np.array(self.array(shape=self.choice([self.shape, self.shape, self.shape[1:], ()])))
        likely = {"where": "?", "mask": "?", "condition": "?", "indices": "i8", "ind": "i8", "sorter": "i8"}.get(name)
        x = self.array(likely if self.random() < 0.8 else None)
        if name in ("xp", "bins") and x.ndim:
            x = np.sort(x)
        return x.tolist() if self.random() < (0.05 if is_first else 0.25) else x

    def call(self, name, parameters):
        self.start()
        arguments, options, in_order = [], {}, True
        for place, p in enumerate(parameters):
            if p.kind is p.VAR_POSITIONAL:
                arguments += [self.argument(p.name.replace("arrays", "x")) for _ in range(self.choice([1, 2]))]
            elif p.kind is p.VAR_KEYWORD or (place and p.default is not p.empty and self.random() < 0.65):
                in_order = False
            elif p.kind is p.POSITIONAL_ONLY or (in_order and p.kind is not p.KEYWORD_ONLY and self.random() < 0.85):
                arguments.append(self.argument(p.name, not place))
            else:
                options[p.name], in_order = self.argument(p.name, not place), False
        if name.endswith("searchsorted"):  # it must be given a sorted array
            arguments, options = [np.sort(self.array(), axis=None), self.argument("v")], {"side": self.argument("side")}
        if name.endswith(".at") and np.ndim(arguments[1]) > 1:  # NumPy reads past values that it should broadcast
            arguments[1] = np.ravel(arguments[1])
        return Call.of(name, tuple(arguments), options)


def _signatures():
    for function, name in NAMES.items():
        yield name, _UFUNC_SIGNATURES[function.nin] if type(function) is np.ufunc else function
    for name in _REDUCERS.split():
        yield from ((f"numpy.{name}.{method}", _UFUNC_SIGNATURES[method]) for method in UFUNC_METHODS)
    yield from ((f".{name}", getattr(np.ndarray, name)) for name in METHODS)
    yield from ((name, lambda a, b, /: 0) for name in ("numpy.r_", "numpy.c_"))
    yield "operator.getitem", lambda a, indices, /: 0
    yield "operator.setitem", lambda a, indices, value, /: 0


def generate(seed, count):
    draw = _Draw(seed)
    for name, function in _signatures():
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # older NumPy gives none for its C functions
            continue
        if name.startswith("scipy"):  # its ufuncs write out of bounds when they are given a mask
            parameters = [p for p in parameters if p.name != "where"]
        yield from (draw.call(name, parameters) for _ in range(count))
