"""The values of constants, read and written."""

import math
import re
from itertools import islice, takewhile
from typing import Any

import ml_dtypes
import numpy as np

from dotfuse.errors import UnsupportedError
from dotfuse.hlo.scanner import Scanner, pattern
from dotfuse.hlo.shapes import Structure
from dotfuse.ir.interpreter.rounding import converted, native
from dotfuse.ir.types import COMPLEX, FLOATS, INTEGERS, PRED, ArrayType, DType, Shape, real_part, unsigned_like

_FLOAT = r"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d++)?+|inf|nan(?:\(0x[0-9a-fA-F]{1,16}+\))?+)(?![\w.])"
_INTEGER = r"[-+]?+\d{1,20}+(?![\w.])"
_TRUTH = r"(?:true|false|0|1)(?![\w.])"
_NUMBERS = {dtype: _FLOAT if dtype in FLOATS else _INTEGER for dtype in FLOATS | INTEGERS} | {PRED: _TRUTH}
_ELEMENTS = _NUMBERS | dict.fromkeys(COMPLEX, rf"\(\s*+{_FLOAT}\s*+,\s*+{_FLOAT}\s*+\)")
_ELIDED = pattern(r"\{\s*+\.\.\.\s*+\}")
_SEPARATORS = str.maketrans("", "", ", \t\n\f\v")


def read_literal(scanner: Scanner, structure: Structure, name: str) -> Any:
    """The array at the cursor, or nested tuples of them."""
    if scanner.match(_ELIDED):
        cause = f"the dump left out the values of the constant {name} ({{...}})"
        hint = "Dump again with --xla_dump_large_constants=true in XLA_FLAGS, or pass the array as a parameter."
        raise UnsupportedError(cause, scanner.source(scanner.at - 1), hint)
    if isinstance(structure, ArrayType):
        return _read_array(scanner, structure)
    if structure is None:
        raise scanner.error("a constant cannot be a token", scanner.at)
    scanner.expect("(")
    elements = []
    for number, element in enumerate(structure):
        if number:
            scanner.expect(",")
        elements.append(read_literal(scanner, element, name))
    scanner.expect(")")
    return tuple(elements)


def _read_array(scanner: Scanner, array: ArrayType) -> np.ndarray:
    start, element = scanner.at, _ELEMENTS[array.dtype]
    if not array.shape:
        end = scanner.need(pattern(element), f"a value of {array}").end()
    elif scanner.next != "{":
        raise scanner.expected(f"'{{' and the values of {array}")
    else:
        end = scanner.end_of_brackets(start)
        valid = pattern(rf"(?:[{{}},\s]++|{element})*+").match(scanner.text, start, end)
        if valid and valid.end() < end:
            raise scanner.expected(f"a value of {array}", valid.end())
        skeleton = re.sub(element, "x", scanner.text[start:end]).translate(_SEPARATORS)
        if math.prod(takewhile(bool, array.shape)) > len(skeleton) or skeleton != _skeleton(array.shape):
            raise scanner.error(f"expected braces and {array.size} values in the shape of {array}", start)
        scanner.move_to(end)
    part = real_part(array.dtype)
    number = re.compile(_NUMBERS[part], re.ASCII)
    words = number.findall(scanner.text, start, end)
    values, fits = _values(words, part)
    if not fits.all():
        culprit = next(islice(number.finditer(scanner.text, start, end), int(fits.argmin()), None))
        raise scanner.expected(f"a value within the range of {array}", culprit.start())
    values.flags.writeable = False
    return values.view(array.dtype).reshape(array.shape)


def _skeleton(shape: Shape) -> str:
    text = "" if 0 in shape else "x"
    for size in reversed(shape[: shape.index(0) + 1] if 0 in shape else shape):
        text = "{" + text * size + "}"
    return text


def _values(words: list[str], dtype: DType) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and which of them fit the type."""
    if dtype == PRED:
        return np.array([word in ("true", "1") for word in words], PRED), np.array(True)
    if dtype in INTEGERS:
        whole = np.array(list(map(int, words)), object)
        fits = (whole >= np.iinfo(dtype).min) & (whole <= np.iinfo(dtype).max)
        return np.where(fits, whole, 0).astype(dtype), fits
    exact = np.array([float(word.partition("(")[0]) for word in words])
    with np.errstate(all="ignore"):
        values = converted(exact, dtype)
        fits = np.isfinite(native(values)) == np.isfinite(exact)
    bits, mantissa = values.view(unsigned_like(dtype)), 2 ** int(ml_dtypes.finfo(dtype).nmant) - 1
    for i in np.flatnonzero(np.isnan(exact)):
        if digits := words[i].partition("(")[2][:-1]:
            fits[i] = 0 < int(digits, 16) <= mantissa
            bits[i] = int(bits[i]) & ~mantissa | int(digits, 16) & mantissa
    return values, fits


def literal_text(value: np.ndarray) -> str:
    flat = value.flatten()
    if value.dtype in COMPLEX:
        words = [f"({real}, {imag})" for real, imag in zip(_words(flat.real), _words(flat.imag), strict=True)]
    else:
        words = _words(flat)
    for dim in reversed(range(value.ndim)):
        size, rows = value.shape[dim], range(math.prod(value.shape[:dim]))
        words = ["{" + ", ".join(words[row * size : (row + 1) * size]) + "}" for row in rows]
    return words[0]


def _words(values: np.ndarray) -> list[str]:
    if values.dtype not in FLOATS:
        return [str(number).lower() for number in values.tolist()]
    numbers = native(values)
    words = [str(number) for number in numbers]
    bits, mantissa_bits = values.view(unsigned_like(values.dtype)), int(ml_dtypes.finfo(values.dtype).nmant)
    for i in np.flatnonzero(np.isnan(numbers)):
        payload = int(bits[i]) % 2**mantissa_bits
        usual = payload == 2 ** (mantissa_bits - 1) or values.itemsize == 1
        words[i] = "-" * int(np.signbit(numbers[i])) + ("nan" if usual else f"nan({payload:#x})")
    return words
