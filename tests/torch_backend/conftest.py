import logging
from functools import partial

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
    calls = []

    def counted(function, graph, options, *rest):
        calls.append((graph, options))
        return function(graph, options, *rest)

    for name in ("compile_graph", "compile_template"):
        monkeypatch.setattr(launcher, name, partial(counted, getattr(launcher, name)))
    return calls
