import logging

import pytest
import torch

from dotfuse.frontends.torch.running import admission, launcher


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(autouse=True)
def left_in_eager():
    """The log's messages. A test that expects some clears the list, and any other fails on them."""
    messages = []
    admission._say_once.cache_clear()
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("dotfuse.torch").addHandler(handler)
    yield messages
    logging.getLogger("dotfuse.torch").removeHandler(handler)
    assert not messages


@pytest.fixture
def compiles(monkeypatch):
    """The graph and the options of each compile."""
    calls, compile_graph = [], launcher.compile_graph

    def counted(graph, options):
        calls.append((graph, options))
        return compile_graph(graph, options)

    monkeypatch.setattr(launcher, "compile_graph", counted)
    return calls
