import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    """Keep the user's kernel cache out of it. This runs before collection, and pytest-xdist's workers inherit it."""
    if not hasattr(config, "workerinput"):
        os.environ["DOTFUSE_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="dotfuse-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture
def set_threads():
    """`dotfuse.set_num_threads`, undone after the test."""
    import dotfuse

    before = dotfuse.get_num_threads()
    yield dotfuse.set_num_threads
    dotfuse.set_num_threads(before)
