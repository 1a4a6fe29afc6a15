"""Runs the code of single elementwise ops for a chosen target and vector width."""

import ctypes
import itertools

import llvmlite.binding as llvm
import numpy as np

from dotfuse.codegen.elementwise import emit_term
from dotfuse.codegen.llvm.builder import Module
from dotfuse.nests.terms import Term, constant_term
from dotfuse.targets.host import available_targets

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

# One of each register width: the targets in between differ only in their products.
TARGETS = list({target.vector_bytes: target for target in available_targets()}.values())
_names = itertools.count()


def machine_for(target):
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    triple = llvm.get_process_triple().split("-", 1)[1]
    backend = llvm.Target.from_triple(f"{target.architecture}-{triple}")
    return backend.create_target_machine(target.cpu, features, reloc="pic", codemodel="small")


def write_op(module, name, op, dtype, arrays, lanes, detail=()):
    """A NumPy scalar is a constant in the code, and an array of rank 0 is a scalar that is read at run time."""
    b = module.function(name, ["i64", "ptr", *["ptr"] * len(arrays)])
    count, out, *inputs = b.parameters
    with b.loop(0, count, lanes) as i:
        args = [
            emit_term(b, constant_term(np.asarray(array)), [])
            if isinstance(array, np.generic)
            else b.load(at.to(array.dtype) + (i if array.ndim else 0), lanes if array.ndim else 1)
            for at, array in zip(inputs, arrays, strict=True)
        ]
        found = emit_term(b, Term(op, np.dtype(dtype), (), detail), args)
        assert found.dtype == dtype
        b.store(out.to(found.dtype) + i, found)


def assembly(module):
    parsed = llvm.parse_assembly(module.text())
    parsed.verify()
    return machine_for(module.target).emit_assembly(parsed)


def run_op(target, op, *arrays, dtype=None, lanes=16, **attributes):
    dtype = arrays[-1].dtype if dtype is None else dtype
    module = Module(target)
    write_op(module, "run", op, dtype, arrays, lanes, tuple(attributes.items()))
    parsed = llvm.parse_assembly(module.text())
    parsed.verify()
    jit = llvm.create_lljit_compiler()
    builder = llvm.JITLibraryBuilder().add_object_img(machine_for(target).emit_object(parsed))
    library = builder.export_symbol("run").link(jit, f"op{next(_names)}")  # with no access to the C library
    count = max(array.size for array in arrays)
    padded = [np.resize(array, count + lanes) for array in arrays]
    out = np.empty(count + lanes, dtype)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (out, *padded)]
    ctypes.CFUNCTYPE(None)(library["run"])(ctypes.c_int64(count), *pointers)
    return out[:count]


def assert_identical(found, expected, *inputs):
    """The same bits, except that all NaNs are alike."""
    assert found.dtype == expected.dtype
    wrong = (
        (found.view(np.uint8) != np.ascontiguousarray(expected).view(np.uint8)).reshape(-1, found.itemsize).any(axis=1)
    )
    with np.errstate(invalid="ignore"):
        wrong &= (found == found) | (expected == expected)
    assert not wrong.any(), [np.broadcast_to(array, found.shape)[wrong][:4] for array in (found, expected, *inputs)]


def random_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)
