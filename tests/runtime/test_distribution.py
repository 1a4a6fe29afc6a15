import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import run_python
from runtime_samples import SCALE, ones

import dotfuse
from dotfuse import errors


def test_pickles_compile_again_for_the_cpu_where_they_land(tmp_path):
    w = dotfuse.constant(ones(4, 4) * 2)
    layer = dotfuse.jit(lambda x: x @ w)
    things = layer, layer.compile(ones(3, 4)), dotfuse.compile(SCALE.format("f32", "3,4")), w
    (tmp_path / "things").write_bytes(pickle.dumps(things))
    code = f"""
        import pathlib, pickle
        layer, compiled, scale, w = pickle.loads(pathlib.Path({str(tmp_path / "things")!r}).read_bytes())
        x = np.ones((3, 4), np.float32)
        print(layer(x).sum(), compiled(x).sum(), scale(x, 3.0).sum(), dotfuse.matmul(x, w).sum())
        print(compiled.compiled.machine.target.name, scale.compiled.machine.target.name)
    """
    assert run_python(code, DOTFUSE_MAX_ISA="baseline").splitlines() == ["96.0 96.0 36.0 96.0", "baseline baseline"]


@pytest.mark.parametrize("kind", [errors.DotfuseError, *errors.DotfuseError.__subclasses__()])
def test_errors_pickle(kind):
    error = kind("the cause", errors.Source("model.py", 3, "x @ w"), "the hint")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.source) == (kind, str(error), error.source)


def test_results_pickle():
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dotfuse.add(ones(3), 1), protocol=5)), [2] * 3)


def test_the_dask_example():
    pytest.importorskip("distributed")
    example = Path(__file__).parents[2] / "examples" / "dask_map_blocks.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert "matches NumPy" in done.stdout
