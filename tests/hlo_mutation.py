"""Damages valid HLO text, and checks what the parser makes of it. The fuzzer and its quick test share this."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from dotfuse.errors import DotfuseError
from dotfuse.hlo.parser import parse
from dotfuse.hlo.printer import to_text
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.verify import subgraphs, verify

SEEDS = [path.read_text() for path in sorted((Path(__file__).parent / "hlo" / "seeds").glob("*.hlo"))]

_TOKEN = re.compile(r"[A-Za-z][A-Za-z-]*+\d*+|-?\d++|\s++|.", re.DOTALL)
_NUMBERS = ["0", "1", "2", "3", "4", "-1", "-3", "33", str(2**31), str(2**48), str(2**63), "9" * 5000]
_ODDITIES = ["", "{}", "()", "...", "/*", "//", '"', "?", "token[]", "nan(0x1)", "ROOT", "\x00", "\u0663", "\ud800"]
_TYPES = ["pred", "s8", "u64", "s32", "bf16", "f8e5m2", "f32", "c64"]
_WORDS = sorted({token for seed in SEEDS for token in _TOKEN.findall(seed)})


def mutated(below):
    """A seed with a few changes. `below(n)` picks a number in range(n)."""

    def pick(things):
        return things[below(len(things))]

    tokens = _TOKEN.findall(pick(SEEDS))
    for _ in range(1 + below(3)):
        at, kind = below(len(tokens)), below(6)
        if kind == 0:
            tokens[at : at + below(4)] = [pick(pick([_WORDS, _ODDITIES]))]
        elif kind == 1:
            tokens[at:at] = tokens[below(len(tokens)) :][: below(8)]
        else:
            # Like for like keeps the syntax, and changing every use often keeps the program valid too.
            numbers = [i for i, token in enumerate(tokens) if token.isdigit()] or [at]
            types = [i for i, token in enumerate(tokens) if token in _TYPES] or [at]
            at, new = (pick(types), pick(_TYPES)) if kind == 2 else (pick(numbers), pick(_NUMBERS))
            old, everywhere = tokens[at], below(2)
            tokens = [new if i == at or (everywhere and token == old) else token for i, token in enumerate(tokens)]
    return "".join(tokens)


def _is_quick(graph):
    def extents(node):
        return [node.size, *node.shape, *(abs(n) for dim in node.attrs.get("window", ()) for n in dim)]

    nodes = [*graph.parameters, *graph.nodes]
    small = all(node.op != "while" and max(extents(node)) < 2000 for node in nodes)
    return small and all(_is_quick(inner) for node in nodes for inner in subgraphs(node))


def check(text):
    """Whether the text parses. If so, its graph must verify, print, read back, and give the types that it states."""
    try:
        graph = parse(text)
    except DotfuseError as error:
        assert error.source, error
        return False
    verify(graph)
    again = parse(to_text(graph))
    assert [node.type for node in again.outputs] == [node.type for node in graph.outputs]
    if _is_quick(graph):
        with suppress(DotfuseError):
            results = evaluate(graph, [np.ones(node.shape, node.dtype) for node in graph.parameters])
            assert [(x.dtype, x.shape) for x in results] == [node.type for node in graph.outputs]
    return True
