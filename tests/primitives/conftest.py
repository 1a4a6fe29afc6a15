import pytest

from dotfuse import compiler
from dotfuse.primitives.calls import clear_caches
from dotfuse.targets.host import available_targets


@pytest.fixture(params=[target.name for target in available_targets()])
def each_target(request, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", request.param)
    clear_caches()
    yield
    clear_caches()


@pytest.fixture
def compiles(monkeypatch):
    """Every program that a primitive compiles during the test."""

    found, compile_graph = [], compiler.compile_graph

    def recording(graph, options):
        found.append(compile_graph(graph, options))
        return found[-1]

    clear_caches()
    monkeypatch.setattr(compiler, "compile_graph", recording)
    return found
