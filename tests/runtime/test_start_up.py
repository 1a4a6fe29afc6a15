"""An unsupported system, or a struct that has moved, is refused by name and without a crash."""

import ctypes
import subprocess
import sys

import pytest
from processes import run_python

from dotfuse import DotfuseError
from dotfuse.runtime.abi import probes, records


@pytest.mark.parametrize(
    ("disguise", "named"),
    [
        ("sys.platform = 'win32'; del os.register_at_fork, os.fork; sys.modules['ctypes'] = None", "Windows"),
        ("sys.implementation.name = 'pypy'", "pypy"),
        ("sys.maxsize = 2**31 - 1", "32-bit"),
        ("sys.abiflags = 't'", "free-threaded"),
    ],
)
def test_other_systems_are_refused_at_import(disguise, named):
    code = f"import os, sys; {disguise}; import dotfuse"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert named in errors.partition("\ndotfuse.errors.UnsupportedError: ")[2]


def assert_refused():
    with pytest.raises(DotfuseError, match=r"Python 3.* with NumPy .* is not where"):
        probes.check_layouts()


FIELDS = {
    "PyObject": "type size items",
    "PyNumber": "real imaginary",
    "NumpyArray": "type data rank shape strides dtype flags memory_handler",
    "NumpyDType": "byte_order type_number",
    "MethodDefinition": "name function flags",
    "MemoryHandler": "name version",
}


@pytest.mark.parametrize("distance", [8, 1 << 46])  # the next word, and memory that is not mapped
@pytest.mark.parametrize(("layout", "field"), [(name, field) for name in FIELDS for field in FIELDS[name].split()])
def test_a_moved_field_is_noticed(monkeypatch, layout, field, distance):
    right = getattr(records, layout)
    fields = [("gap", ctypes.c_char * (getattr(right, field).offset + distance)), (field, dict(right._fields_)[field])]
    moved = type("Moved", (ctypes.Structure,), {"_fields_": fields})
    monkeypatch.setattr(records, layout, type(layout, (right,), {field: getattr(moved, field)}))
    assert_refused()


@pytest.mark.parametrize(
    "name", ["TUPLE_ITEMS", "BYTES_DATA", "REFERENT", "OWNS_DATA", "ALIGNED", "WRITEABLE", "KEYWORDS"]
)
def test_a_changed_offset_or_flag_is_noticed(monkeypatch, name):
    monkeypatch.setattr(records, name, 2 * getattr(records, name))
    assert_refused()


@pytest.mark.parametrize("key", records.ATTRIBUTES, ids=lambda key: key[1])
def test_a_moved_attribute_is_noticed(monkeypatch, key):
    place, null = records.ATTRIBUTES[key]
    monkeypatch.setitem(records.ATTRIBUTES, key, (place + 1, null))
    assert_refused()


@pytest.mark.parametrize("key", records.NUMPY_FUNCTIONS)
def test_a_moved_function_is_noticed(monkeypatch, key):
    name, slot = records.NUMPY_FUNCTIONS[key]
    monkeypatch.setitem(records.NUMPY_FUNCTIONS, key, (name, slot + 1))
    assert_refused()


def test_no_native_code_runs_after_a_mismatch():
    code = """
        dotfuse.runtime.abi.records.TUPLE_ITEMS += 8
        for _ in range(2):
            try:
                dotfuse.add(np.ones(3), 1)
            except dotfuse.DotfuseError as error:
                print(error.cause.partition(": ")[2])
    """
    assert run_python(code).splitlines() == ["a tuple's first item is not where its native code expects it"] * 2
