"""Arguments of the wrong kind are refused, and those given by keyword are taken."""

import numpy as np
import pytest

import twc
import twc.tensor as twct
import twc.tile as tl

NAMES = np.array(["tile", "main", "add", "vector"])


def with_kernel(kernel, **options):
    op = twc.custom_op("probe", shape=lambda x: (x.shape, x.dtype), **options)(kernel)
    twc.lower(op(twct.Placeholder(4)))


@pytest.mark.usefixtures("no_users_code")
@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: with_kernel(lambda y, x: None, language=NAMES), "language is"),
        (lambda: with_kernel(lambda y, x: tl.alloc([4], x.dtype, space=NAMES)), "there is no memory"),
        (lambda: with_kernel(lambda y, x: tl.reduce(NAMES, y, x)), "reduce takes one of"),
        (lambda: twc.instruction("probe", unit=NAMES)(lambda x: x + 1), "its unit must be"),
    ],
)
def test_an_array_is_no_name(attempt, message):
    with pytest.raises(twc.Error, match=message):
        attempt()


@pytest.mark.parametrize(("pool", "expected"), [(twct.avg_pool, [0.5, 2.5]), (twct.max_pool, [1, 3])])
def test_a_layer_takes_its_input_by_keyword(pool, expected):
    x = twct.constant(np.arange(4, dtype=np.float32).reshape(1, 1, 4))
    assert pool(x=x, kernel_size=2).numpy().ravel().tolist() == expected
