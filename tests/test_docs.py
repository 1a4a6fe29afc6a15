"""The docs' examples run, and their links lead somewhere."""

import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run_in_order(page, tmp_path):
    blocks = examples(page)
    if not find_spec("torch"):
        blocks = list(takewhile(lambda block: "torch" not in block, blocks)) or pytest.skip("PyTorch is not installed")
    script = tmp_path / "examples.py"
    script.write_text("\n".join(blocks))
    outcome = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_demo_shows_one_fused_kernel(capsys):
    assert len(runpy.run_path(ROOT / "examples/dense_layer.py")["executable"].kernels) == 1
    assert "tanh" in capsys.readouterr().out
