"""How HLO text spells the attributes of the IR's ops. The rules read by this table, and the printer writes by it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dotfuse.hlo.attributes import WINDOW_FIELDS, Attributes
from dotfuse.hlo.lowering import Site
from dotfuse.ir.graph import Node
from dotfuse.ir.ops import ConvDims, WindowDim
from dotfuse.ir.ops.arithmetic import DIRECTIONS

_ORDERED = 'dotfuse_ordered="true"'


def _by_dim(rows: Iterable[Iterable[int]]) -> str:
    return "x".join("_".join(map(str, row)) for row in rows)


def _window(window: Sequence[WindowDim]) -> str | None:
    parts = []
    for name, (start, stop) in WINDOW_FIELDS.items():
        if name == "size" or any(dim[start:stop] != WindowDim(1)[start:stop] for dim in window):
            parts.append(f"{name}={_by_dim(dim[start:stop] for dim in window)}")
    return "{" + " ".join(parts) + "}" if window else None


def _dim_labels(dims: ConvDims) -> str:
    def labels(order: Sequence[int], roles: str) -> str:
        return "".join((roles + "0123456789")[order.index(dim)] for dim in range(len(order)))

    return f"{labels(dims.lhs, 'bf')}_{labels(dims.rhs, 'oi')}->{labels(dims.out, 'bf')}"


class _Spelling(NamedTuple):
    read: Callable[[Site], Any]
    write: Callable[[Any], dict[str, Any]]  # HLO's attributes, of which one that is None is left out


def _one(key: str, read: Callable[..., Any] = Attributes.numbers, write: Callable[..., Any] = lambda x: x) -> _Spelling:
    return _Spelling(lambda site: read(site.attributes, key), lambda value: {key: write(value)})


def _pair(*keys: str) -> _Spelling:
    return _Spelling(
        lambda site: tuple(site.attributes.numbers(key, optional=True) for key in keys),
        lambda dims: dict(zip(keys, dims, strict=True)) if dims[0] else {},
    )


def _graph(key: str, **implied: Any) -> _Spelling:
    return _Spelling(lambda site: site.graph(key), lambda graph: {**implied, key: graph})


_number = partial(_one, read=Attributes.number)
_groups = partial(_one, read=partial(Attributes.number, default=1), write=lambda count: count if count > 1 else None)
_rising = partial(_one, write=lambda dims: tuple(sorted(dims)))
_DIM = _one("dimensions", Attributes.only_number, lambda dim: (dim,))
_WINDOW = _one("window", lambda attributes, _: attributes.window()[0], _window)
_IS_ORDERED = _Spelling(
    lambda site: _ORDERED in site.attributes.text("frontend_attributes", ""),
    lambda ordered: {"frontend_attributes": (_ORDERED,) if ordered else None},
)

# The ops that HLO has just as the IR does.
DIRECT: dict[str, dict[str, _Spelling]] = {
    "reverse": {"dims": _one("dimensions")},
    "transpose": {"permutation": _one("dimensions")},
    "concatenate": {"dim": _DIM},
    "reduce-precision": {key: _number(key) for key in ("exponent_bits", "mantissa_bits")},
    "topk": {"k": _number("k"), "largest": _one("largest", partial(Attributes.flag, default=True))},
    "gather": {
        "offset_dims": _one("offset_dims"),
        "collapsed_dims": _rising("collapsed_slice_dims"),
        "index_map": _one("start_index_map"),
        "batching": _pair("operand_batching_dims", "start_indices_batching_dims"),
        "index_vector_dim": _number("index_vector_dim"),
        "slice_sizes": _one("slice_sizes"),
    },
    "scatter": {
        "window_dims": _one("update_window_dims"),
        "inserted_dims": _rising("inserted_window_dims"),
        "index_map": _one("scatter_dims_to_operand_dims"),
        "batching": _pair("input_batching_dims", "scatter_indices_batching_dims"),
        "index_vector_dim": _number("index_vector_dim"),
        "combiner": _graph("to_apply"),
    },
    "reduce": {"dims": _one("dimensions"), "combiner": _graph("to_apply"), "ordered": _IS_ORDERED},
    "reduce-window": {"window": _WINDOW, "combiner": _graph("to_apply")},
    "select-and-scatter": {"window": _WINDOW, "selector": _graph("select"), "combiner": _graph("scatter")},
    "sort": {"dim": _DIM, "comparator": _graph("to_apply", is_stable=True)},
}
_SPELLINGS = DIRECT | {
    "iota": {"dim": _number("iota_dimension")},
    "broadcast": {"dims": _one("dimensions")},
    "pad": {"padding": _one("padding", Attributes.padding, _by_dim)},
    "compare": {"direction": _one("direction", partial(Attributes.choice, choices=DIRECTIONS))},
    "get-tuple-element": {"index": _number("index")},
    "dynamic-slice": {"sizes": _one("dynamic_slice_sizes")},
    "dot": {
        "batch": _pair("lhs_batch_dims", "rhs_batch_dims"),
        "contracting": _pair("lhs_contracting_dims", "rhs_contracting_dims"),
    },
    "convolution": {
        "window": _WINDOW,
        "dims": _one("dim_labels", lambda attributes, _: attributes.conv_dims(), _dim_labels),
        "feature_groups": _groups("feature_group_count"),
        "batch_groups": _groups("batch_group_count"),
    },
}


def read_attributes(site: Site) -> dict[str, Any]:
    return {name: spelling.read(site) for name, spelling in _SPELLINGS[site.instruction.opcode].items()}


def written_attributes(node: Node) -> dict[str, Any]:
    parts = (spelling.write(node.attrs[name]) for name, spelling in _SPELLINGS.get(node.op, {}).items())
    return {key: value for part in parts for key, value in part.items()}
