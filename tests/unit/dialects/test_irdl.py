"""twc's ops are ordinary IRDL ops."""

import pytest
from xdsl.dialects.builtin import TensorType, f32
from xdsl.ir import Block
from xdsl.irdl import IRDLOperation
from xdsl.utils.exceptions import VerifyException

from twc.dialects.core.literals import LiteralAttr
from twc.dialects.tensor.ops import TransposeOp
from twc.framework.context import DIALECTS, dialect


@pytest.mark.parametrize("name", DIALECTS)
def test_every_op_has_an_irdl_definition_of_its_own(name):
    ops = list(dialect(name).operations)
    assert ops
    for op in ops:
        assert issubclass(op, IRDLOperation)
        assert op.get_irdl_definition().name == op.name


def test_an_op_is_built_and_verified_as_xdsl_documents():
    (x,) = Block(arg_types=[TensorType(f32, [2, 3])]).args
    parts = {"operands": [x], "result_types": [TensorType(f32, [3, 2])]}
    properties = {"permutation": LiteralAttr((1, 0))}
    built = TransposeOp(**parts, properties=properties), TransposeOp.build(**parts, properties=properties)
    for op in (*built, TransposeOp.build(**parts, permutation=(1, 0))):
        op.verify()
        assert (op.source, op.permutation, op.permutation_attr) == (x, (1, 0), properties["permutation"])
    with pytest.raises(VerifyException, match=r"gives float32\[2, 3\], not float32\[3, 2\]"):
        TransposeOp.build(**parts, permutation=(0, 1)).verify()
