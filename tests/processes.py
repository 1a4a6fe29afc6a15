"""Runs Python in a new process, for what cannot be tested inside this one."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import os, signal, sys, threading, time\nimport numpy as np\nimport dotfuse\n"


def run_python(code, **environment):
    """Gives what it printed. It must exit cleanly and print nothing to standard error."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(code)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
