"""The ops, with HLO's meaning.

An op is a constructor that checks its operands and infers its type. It takes operands by position and
attributes by keyword, so `OPS[node.op](*node.operands, **node.attrs)` builds any node again.
"""

from dotfuse.ir.ops.arithmetic import (
    ELEMENTWISE,
    bitcast_convert,
    clamp,
    compare,
    convert,
    elementwise,
    fma,
    reduce_precision,
    select,
)
from dotfuse.ir.ops.control import callback, conditional, while_loop
from dotfuse.ir.ops.indexing import dynamic_slice, dynamic_update_slice, gather, lookup, scatter, update
from dotfuse.ir.ops.movement import (
    broadcast,
    concatenate,
    constant,
    iota,
    pad,
    parameter,
    reshape,
    reverse,
    size,
    slice_,
    transpose,
    window,
)
from dotfuse.ir.ops.products import ConvDims, convolution, dot
from dotfuse.ir.ops.reductions import WindowDim, reduce, reduce_window, scan, select_and_scatter, sort, topk
from dotfuse.ir.ops.table import OPS, get_tuple_element, results

__all__ = [
    "ELEMENTWISE", "OPS", "ConvDims", "WindowDim", "bitcast_convert", "broadcast", "callback", "clamp", "compare",
    "concatenate", "conditional", "constant", "convert", "convolution", "dot", "dynamic_slice", "dynamic_update_slice",
    "elementwise", "fma", "gather", "get_tuple_element", "iota", "lookup", "pad", "parameter", "reduce",
    "reduce_precision", "reduce_window", "reshape", "results", "reverse", "scan", "scatter", "select",
    "select_and_scatter", "size", "slice_", "sort", "topk", "transpose", "update", "while_loop", "window",
]  # fmt: skip
