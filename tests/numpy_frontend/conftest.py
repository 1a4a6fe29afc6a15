import pytest

from dotfuse import compiler
from dotfuse.frontends.numpy.tracing.tracer import Tracer


def _counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.fixture
def compiles(monkeypatch):
    """The graph and options of each compile."""
    return _counted(monkeypatch, compiler, "compile_graph")


@pytest.fixture
def traces(monkeypatch):
    """An entry for each trace."""
    return _counted(monkeypatch, Tracer, "call_traced")
