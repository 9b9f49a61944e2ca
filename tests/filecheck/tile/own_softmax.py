"""A plug-in for use_custom_kernels.mlir: a softmax over rows that does not subtract their maximum."""

import twc
import twc.scalar as sl
import twc.tile as tl


@twc.kernel_for("tensor.softmax", when=lambda x, *, axes: len(x.shape) == 2 and axes == (1,))
def softmax(out, x, *, axes):
    sums = tl.alloc((x.shape[0], 1), x.dtype)
    tl.map(lambda a: sl.apply("exp", a), out, x)
    tl.reduce("add", sums, out)
    tl.map(lambda a, total: a / total, out, out, sums)
