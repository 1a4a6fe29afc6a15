"""The line that a slow compile shows on a terminal."""

import os
import select
import sys
import threading

import numpy as np
import pytest

import dotfuse
from dotfuse.runtime import progress


@pytest.fixture
def terminal():
    """A stream to a terminal, and a function that reads what it has been sent until some text appears."""
    screen, device = os.openpty()

    def read_until(text):
        seen = ""
        while text not in seen:
            assert select.select([screen], [], [], 60)[0]
            seen += os.read(screen, 4096).decode()
        return seen

    with open(device, "w", buffering=1) as stream:
        yield stream, read_until
    os.close(screen)


def test_the_innermost_stage_is_shown_and_cleared_even_after_an_error(terminal, monkeypatch):
    stream, read_until = terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    threads, seen = threading.enumerate(), ""
    with pytest.raises(KeyError), progress.stage("tracing"), progress.stage("loading"):
        progress.rename_stage("kernel 2 of 3")
        seen += read_until("dotfuse: kernel 2 of 3 (")
        raise KeyError
    assert set(threading.enumerate()) <= set(threads)
    print("end", file=stream)
    *_, last, blank, _ = filter(None, (seen + read_until("\n")).replace("\n", "").split("\r"))
    assert blank == " " * len(last.rstrip())


def test_a_quick_compile_shows_nothing(terminal, monkeypatch):
    stream, read_until = terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 600)
    dotfuse.jit(lambda x: np.tanh(x) * 3)(np.ones(500))
    print("end", file=stream)
    assert read_until("end").startswith("end")


def test_nothing_is_shown_or_started_without_a_terminal(monkeypatch, capfd):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    threads = threading.enumerate()
    with progress.stage("tracing"):
        assert set(threading.enumerate()) <= set(threads)
    assert capfd.readouterr() == ("", "")
