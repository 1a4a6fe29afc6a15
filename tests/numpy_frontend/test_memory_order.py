"""Whether `reshape` gives a view depends on memory order, so results must take the order that NumPy gives them."""

import numpy as np
import pytest
from numpy_checks import check

EXPRESSIONS = [
    "x.cumsum(1)", "np.subtract.accumulate(x)", "np.sort(x)", "np.sort(x, 0)", "np.argsort(x)", "np.diff(x)",
    "np.clip(x, 2, 9)", "np.where(x > 3, x, 0)", "np.roll(x, 1, 0)", "np.pad(x, 1)", "np.concatenate([x, x])",
    "np.hstack([x, x])", "np.stack([x, x])", "np.tril(x)", "np.round(x)", "x.astype('f4')", "np.copy(x)", "x.copy()",
    "np.ones_like(x)", "np.repeat(x, 2, 0)", "np.tile(x, 2)", "np.take(x, [1, 0], 0)", "x[[1, 0]]", "x[:, [1, 0]]",
    "np.nan_to_num(x)", "x @ x.T", "x + x.sum(0)", "np.gradient(x, axis=0)", "np.delete(x, 1, 0)",
    "np.delete(x, [0, 2], 1)", "np.insert(x, 1, 5, 0)", "np.take(x, [1, 0], 1)", "np.stack([x, x], -1)",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("order", "CF")
def test_a_write_through_a_reshape_reaches_the_result_only_where_it_does_in_numpy(expression, order):
    compute = eval(f"lambda x: {expression}")

    def program(x):
        result = compute(x)
        result.reshape(-1)[1] = 77
        return result

    check(program, np.arange(12.0).reshape(3, 4).copy(order))
