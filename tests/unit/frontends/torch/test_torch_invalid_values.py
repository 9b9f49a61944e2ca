"""Where eager mode raises, twc gives no value either."""

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_same, export, randn

import twc

X = randn(3, 4)
PAIR = X[:2].clone()

# A function of X and one more tensor, a valid one, and invalid ones.
BY_VALUE = {
    "embedding": (lambda x, i: F.embedding(i, x), [0, 2], [0, -1], [3, 0]),
    "gather": (lambda x, i: x.gather(1, i[None]), [0, 3], [0, -1], [4, 0]),
    "one_hot": (lambda x, i: F.one_hot(i, 3), [2], [5], [3], [-1]),
    "index_select": (lambda x, i: x.index_select(0, i), [0, 2], [0, -1]),
    "scatter": (lambda x, i: x.scatter(0, i[None], 5), [0, 2], [0, -1]),
    "scatter_add": (lambda x, i: x.scatter_add(0, i[None], x), [0, 2], [0, -3]),
    "index_add": (lambda x, i: x.index_add(0, i, PAIR), [0, 2], [0, -1]),
    "index_copy": (lambda x, i: x.index_copy(0, i, PAIR), [0, 2], [0, -1]),
    "index_fill": (lambda x, i: x.index_fill(0, i, 5), [-3, 2], [-4, 0]),
    "take": (lambda x, i: x.take(i), [-12, 11], [0, 12]),
    "put": (lambda x, i: x.put(i, x[0, :2]), [-12, 11], [0, 12]),
    "index that is sliced away": (lambda x, i: x[i][:1], [-1, 2], [0, 3]),
    "cross_entropy": (F.cross_entropy, [0, 3, -100], [0, -1, 1], [0, 4, 1]),
    "multilabel": (lambda x, i: F.multilabel_margin_loss(x[0], i), [1, -1, 0, 0], [1, -1, 4, 0]),
    "bag indices": (lambda x, i: F.embedding_bag(i[None], x), [0, 2], [0, -1]),
    "bag offsets": (lambda x, i: F.embedding_bag(torch.arange(3), x, i), [0, 3], [1, 2], [0, 4]),
    "unpool": (lambda x, i: F.max_unpool1d(x[:2, :1], i[:, None], 2), [0, 1], [2, 0], [0, -1]),
    "sorter": (lambda x, i: torch.searchsorted(x[0, :2], x[1], sorter=i), [1, 0], [-1, 0]),
    "masked_scatter": (lambda x, m: x[0, :2].masked_scatter(m, x[1, :1]), [False, True], [True, True]),
    "probabilities": (lambda x, p: F.binary_cross_entropy(p, p.abs()), [0.5, 1], [-0.5, 1], [torch.nan, 1]),
    "histogram": (lambda x, y: y.histc(3), [1.0, 2], [1, torch.inf]),
    "unused quotient": (lambda x, n: (7 // n)[:1], [2, -3], [2, 0]),
    "unused remainder": (lambda x, n: (n % n)[:1], [2, -3], [2, 0]),
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", BY_VALUE)
def test_invalid_data_stops_the_run(name, target):
    function, *values = BY_VALUE[name]
    valid, *invalid = map(torch.tensor, values)
    program = twc.lower(export(function, X, valid), target)
    for operand in invalid:
        with pytest.raises((RuntimeError, IndexError)):
            function(X, operand)
        with pytest.raises(twc.ExecutionError):
            twc.Runtime().execute(program, X, operand)
    assert_same(twc.Runtime().execute(program, X, valid), function(X, valid))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.bucketize(x, x), "one axis"),
        (lambda x: x.index_add(0, torch.arange(3), x[:, :1]), "the source must be"),
        (lambda x: x.masked_scatter(x.byte(), x), "must be bool"),
        (lambda x: x.half().masked_fill(x > 0, -1e9), "overflow"),
        (lambda x: x.char().clamp(max=300), "overflow"),
        (lambda x: F.pad(x.char(), (1, 1), value=300), "overflow"),
        (lambda x: x.long() ** -1, "negative"),
        (lambda x: x @ x.T.double(), "one type"),
        (lambda x: x.long().softmax(0), "not defined for int64"),
        (lambda x: x[:0].max(), "no element"),
        (lambda x: x.histc(3, 0, torch.inf), "finite"),
        (lambda x: F.celu(x, 0), "alpha"),
    ],
)
def test_invalid_arguments_that_fake_tensors_let_through(function, message):
    with pytest.raises((RuntimeError, IndexError)):
        function(X)
    with pytest.raises(twc.Error, match=message):
        torch.compile(function, backend="twc", fullgraph=True)(X)
