from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import dotfuse
from dotfuse.reports.outline import duration, scaled

EXAMPLE = Path(__file__).parents[2] / "examples" / "dense_layer.hlo"
HOSTILE = '<script>alert("x")</script>&\x1b[2J'
CONTROL = f"""
more {{ x = f32[4,4] parameter(0) corner = f32[1,1] slice(x), slice={{[0:1], [0:1]}} c = f32[] reshape(corner)
        a = f32[] abs(c) top = f32[] constant(100) ROOT p = pred[] compare(a, top), direction=LT }}
grow {{ x = f32[4,4] parameter(0) ROOT y = f32[4,4] add(x, x) }}
factor {{ x = f32[4,4] parameter(0) ROOT y = f32[4,4] cholesky(x), lower=true }}
main {{
  x = f32[4,4] parameter(0)
  p = pred[] parameter(1)
  w = f32[4,4] while(x), condition=more, body=grow
  c = f32[4,4] conditional(p, w, w), true_computation=factor, false_computation=grow
  ROOT t = f32[4,4] tanh(c) // {HOSTILE}
}}"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.ids, self.text = [], [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("href", "src")]
        self.ids += [f"#{value}" for name, value in attrs if name == "id"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def dense():
    return dotfuse.compile(EXAMPLE)


def test_explain_names_each_kernel_with_its_ops_and_lines(dense):
    product = next(kernel for kernel in dense.kernels if kernel.kind == "contraction")
    assert {"dot", "add", "maximum"} <= set(product.ops)
    text = dense.explain()
    assert f"{EXAMPLE}:22  product = f32[128,64] dot(x, w)" in text
    assert product.plan in text
    assert product.reason in text
    assert all(f"kernel {number}: {kernel.kind}" in text for number, kernel in enumerate(dense.kernels, 1))


def test_explain_shows_loops_and_branches_as_a_tree():
    text = dotfuse.compile(CONTROL).explain(profile=True)
    for part in (
        "\nwhile\n| condition\n| | kernel",
        "\n| body\n",
        "\nconditional\n| branch 0\n",
        "over all of its runs",
    ):
        assert part in text
    assert "numpy.linalg.cholesky" in text
    assert "\x1b" not in text


def test_a_profile_covers_each_kernel(dense):
    profile = dense.profile()
    assert len(profile.timings) == len(dense.kernels)
    assert "GFLOP/s" in dense.explain(profile)
    assert Page(dense.html(profile)).tags.count("circle") == sum(kernel.flops > 0 for kernel in dense.kernels)
    with pytest.raises(TypeError, match=r"takes \(f32\[128,256\]"):
        dense.profile(np.ones(3))
    for bad in ("yes", profile._replace(timings=())):
        with pytest.raises(dotfuse.DotfuseError, match="profile"):
            dense.explain(bad)


def test_the_page_is_self_contained_and_user_text_stays_text():
    executable = dotfuse.compile(CONTROL)
    page = Page(executable.html())
    assert page.tags.count("svg") == 2
    assert page.links
    assert set(page.links) <= set(page.ids)
    assert "script" not in page.tags
    assert '<script>alert("x")</script>&' in page.text
    assert Page(executable._repr_html_()).tags.count("tr") == 1 + len(executable.kernels)


def test_a_program_with_no_kernels():
    executable = dotfuse.compile("e { ROOT nothing = () tuple() }")
    assert executable() == ()
    assert "0 kernels" in Page(executable.html(profile=True)).text


def test_listings(dense):
    assert "define" in dense.llvm_ir()
    assert "ret" in dense.assembly()


def test_units():
    assert [scaled(n, "B") for n in (0, 999, 999_999, 12_345)] == ["0 B", "999 B", "1.00 MB", "12.3 kB"]
    assert [duration(s) for s in (5.12e-7, 0.001234, 1500)] == ["512 ns", "1.23 ms", "1500 s"]
