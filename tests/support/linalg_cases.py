"""Upstream MLIR written by hand, each piece with its meaning in NumPy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

from twc.dialects.core.elements import BY_SHORT_NAME


class Case(NamedTuple):
    """The arguments are %a, %b and so on, and the result is %y. A, B, ... and Y stand for their types."""

    types: str
    body: str
    meaning: Any
    preamble: str = ""
    is_plain: bool = True
    """Today's MLIR parses it, without torch-mlir's dialects."""

    @property
    def text(self):
        *inputs, result = (f"tensor<{each}>" for each in self.types.split())
        names = dict(zip("ABCDE", inputs, strict=False)) | {"Y": result}
        arguments = ", ".join(f"%{name.lower()}: {name}" for name in names if name != "Y")
        text = f"{self.preamble}func.func @main({arguments}) -> Y {{\n{self.body}\nreturn %y : Y\n}}\n"
        for name, type in names.items():
            text = text.replace(name, type)
        return text.replace("0xff", "0xFF")

    @property
    def inputs(self):
        rng, arrays = np.random.default_rng(0), []
        for *shape, element in (each.split("x") for each in self.types.split()[:-1]):
            dtype, shape = BY_SHORT_NAME[element], list(map(int, shape))
            values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(-128, 128, shape)
            arrays.append(np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype))
        return arrays


def generic(maps, kinds, operands, region):
    """As in generic("i, j -> i, j; i", "pr", ...)."""
    loops, _, results = maps.partition("->")
    listed = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in results.split(";"))
    iterators = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in kinds)
    attributes = f"indexing_maps = [{listed}], iterator_types = [{iterators}]"
    return f"%y = linalg.generic {{{attributes}}} {operands} {{\n{region}\n}} -> Y"


def named(name, count, attributes=""):
    """With count inputs, and the next argument as the output."""
    names, types = ", ".join(f"%{x}" for x in "abcd"[:count]), ", ".join("ABCD"[:count])
    return f"%y = linalg.{name} {attributes} ins({names} : {types}) outs(%{'abcde'[count]} : Y) -> Y"


def wide(x):
    return x.astype(np.int32)


def unsigned(x):
    return x.view(f"u{x.itemsize}")


def horner(a, b):
    for column in a.T:
        b = b * 0.5 + column
    return b


STEPS = "{strides = dense<[2, 1]> : vector<2xi64>, dilations = dense<[1, 2]> : vector<2xi64>}"
ZERO_POINTS = "%p = arith.constant 3 : i32\n%q = arith.constant -7 : i32\n"
WITH_ZERO_POINTS = "ins(%a, %b, %p, %q : A, B, i32, i32) outs(%c : Y) -> Y"

MULTIPLY_ADD = """^bb0(%x: f32, %w: f32, %s: f32):
%0 = arith.mulf %x, %w : f32
%1 = arith.addf %s, %0 : f32
linalg.yield %1 : f32"""


def stepped(x):
    """The 3 x 2 windows of STEPS over NHWC."""
    return windows(x, (3, 3), (1, 2))[:, ::2, :, :, :, ::2]


CASES = {
    "matmul": Case("5x7xf32 7x3xf32 5x3xf32 5x3xf32", named("matmul", 2), lambda a, b, c: a @ b + c),
    "matmul with maps": Case(
        "7x5xf32 7xf32 5x3xf32 5x3xf32",
        named(
            "matmul",
            2,
            "indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k)>, "
            "affine_map<(m, n, k) -> (m, n)>]",
        ),
        lambda a, b, c: (b @ a)[:, None] + c,
    ),
    "unsigned matmul": Case(
        "5x7xi8 7x3xi8 5x3xi32 5x3xi32",
        named("matmul", 2, "{cast = #linalg.type_fn<cast_unsigned>}"),
        lambda a, b, c: wide(unsigned(a)) @ unsigned(b) + c,
    ),
    "matmul that wraps": Case("5x7xi8 7x3xi8 5x3xi8 5x3xi8", named("matmul", 2), lambda a, b, c: a @ b + c),
    "quantized matmul": Case(
        "5x7xi8 7x3xi8 5x3xi32 5x3xi32",
        f"{ZERO_POINTS}%y = linalg.quantized_matmul {WITH_ZERO_POINTS}",
        lambda a, b, c: (wide(a) - 3) @ (wide(b) + 7) + c,
    ),
    "dot": Case("9xf32 9xf32 f32 f32", named("dot", 2), lambda a, b, c: a @ b + c),
    "batch reduce": Case(
        "2x5x7xf32 2x7x3xf32 5x3xf32 5x3xf32",
        named("batch_reduce_matmul", 2),
        lambda a, b, c: (a @ b).sum(0) + c,
    ),
    "convolution": Case(
        "2x8x7x3xf32 3x2x3x4xf32 2x3x5x4xf32 2x3x5x4xf32",
        named("conv_2d_nhwc_hwcf", 2, STEPS),
        lambda a, b, c: np.einsum("nyxchw,hwcf->nyxf", stepped(a), b) + c,
    ),
    "quantized convolution": Case(
        "1x8x7x3xi8 4x3x2x3xi8 1x3x5x4xi32 1x3x5x4xi32",
        f"{ZERO_POINTS}%y = linalg.conv_2d_nhwc_fhwc_q {STEPS} {WITH_ZERO_POINTS}",
        lambda a, b, c: np.einsum("nyxchw,fhwc->nyxf", stepped(wide(a) - 3), wide(b) + 7) + c,
    ),
    "depthwise convolution": Case(
        "1x8x7x3xf32 3x2x3x2xf32 1x3x5x3x2xf32 1x3x5x3x2xf32",
        named("depthwise_conv_2d_nhwc_hwcm", 2, STEPS),
        lambda a, b, c: np.einsum("nyxchw,hwcm->nyxcm", stepped(a), b) + c,
    ),
    "pool of a padded image": Case(
        "1x6x7x3xf32 3x2xf32 1x3x5x3xf32 1x3x5x3xf32",
        """%one = arith.constant 1.0 : f32
        %p = tensor.pad %a low[0, 1, 0, 0] high[0, 1, 0, 0] {
        ^bb0(%0: index, %1: index, %2: index, %3: index):
          tensor.yield %one : f32
        } : A to tensor<1x8x7x3xf32>
        """
        f"%y = linalg.pooling_nhwc_min {STEPS} ins(%p, %b : tensor<1x8x7x3xf32>, B) outs(%c : Y) -> Y",
        lambda a, b, c: np.minimum(
            stepped(np.pad(a, [(0, 0), (1, 1), (0, 0), (0, 0)], constant_values=1)).min((4, 5)), c
        ),
    ),
    "unsigned pool": Case(
        "1x8x7x3xi8 3x2xi8 1x3x5x3xi8 1x3x5x3xi8",
        named("pooling_nhwc_max_unsigned", 2, STEPS),
        lambda a, b, c: np.maximum(stepped(unsigned(a)).max((4, 5)), unsigned(c)).view(np.int8),
    ),
    "any reduction": Case(
        "4x6xf32 4xf32 4xf32",
        "%half = arith.constant 0.5 : f32\n"
        + generic(
            "i, j -> i, j; i",
            "pr",
            "ins(%a : A) outs(%b : B)",
            "^bb0(%x: f32, %s: f32):\n%0 = math.fma %s, %half, %x fastmath<fast> : f32\nlinalg.yield %0 : f32",
        ),
        horner,
    ),
    "strange maps": Case(
        "4x4xf32 12xf32 5x3xf32 5x3xf32",
        generic(
            "i, j -> i, i; 9 - (i * 4 + j) floordiv 2; j, i",
            "pp",
            "ins(%a, %b : A, B) outs(%c : C)",
            "^bb0(%x: f32, %z: f32, %s: f32):\n%0 = arith.subf %x, %z : f32\nlinalg.yield %0 : f32",
        ).replace("i, i)", "i + 1, i + 1)"),
        lambda a, b, c: (np.diag(a)[1:, None] - b[9 - (np.arange(3)[:, None] * 4 + np.arange(5)) // 2]).T,
    ),
    "a diagonal is written": Case(
        "3xf32 3x3xf32 3x3xf32",
        generic(
            "i -> i; i, i", "p", "ins(%a : A) outs(%b : B)", "^bb0(%x: f32, %s: f32):\nlinalg.yield %x : f32"
        ),
        lambda a, b: np.where(np.eye(3, dtype=bool), a, b),
    ),
    "map and reduce": Case(
        "4x6xf32 4x6xf32 6xf32 6xf32",
        """%0 = linalg.map { arith.subf } ins(%a, %b : A, B) outs(%a : A)
        %1 = linalg.reduce { arith.maxnumf } ins(%0 : A) outs(%c : C) dimensions = [0]
        %y = linalg.reduce ins(%a : A) outs(%1 : C) dimensions = [0] (%x: f32, %s: f32) {
          %2 = arith.mulf %x, %s : f32
          linalg.yield %2 : f32
        }""",
        lambda a, b, c: np.maximum((a - b).max(0), c) * a.prod(0),
    ),
    "named elementwise": Case(
        "4x6xf32 4x6xf32 4x6xf32",
        """%0 = linalg.elementwise kind=#linalg.elementwise_kind<max_signed> ins(%a, %b : A, B) outs(%a : A) -> A
        %1 = linalg.elementwise kind=#linalg.elementwise_kind<square> ins(%0 : A) outs(%a : A) -> A
        %y = linalg.softmax dimension(0) ins(%1 : A) outs(%a : A) -> A""",
        lambda a, b: (e := np.exp(np.maximum(a, b) ** 2)) / e.sum(0),
    ),
    "signs": Case(
        "40xi8 40xi8 40xi1 40xi32",
        """%k = arith.constant dense<249> : A
        %0 = arith.divui %a, %k : A
        %1 = arith.ceildivsi %b, %k : A
        %2 = arith.cmpi ult, %a, %b : A
        %3 = arith.select %2, %0, %1 : C, A
        %4 = arith.extui %3 : A to Y
        %5 = arith.trunci %a : A to C
        %6 = arith.addi %5, %c : C
        %7 = arith.extsi %6 : C to Y
        %y = arith.addi %4, %7 overflow<nsw> : Y""",
        lambda a, b, c: (
            np.where(unsigned(a) < unsigned(b), unsigned(a) // 249, -(-wide(b) // -7) & 255)
            - wide((a & 1 != 0) ^ c)
        ),
    ),
    "slices": Case(
        "5x1x8xf32 4x9xf32 4x9xf32",
        """%c2 = arith.constant 2 : index
        %n = tensor.dim %a, %c2 : A
        %o = affine.apply affine_map<()[s] -> (s floordiv 4 - 1)>()[%n]
        %0 = tensor.extract_slice %a[%o, 0, 2] [2, 1, 3] [3, 1, 2] : A to tensor<2x3xf32>
        %y = tensor.insert_slice %0 into %b[1, %c2] [2, 3] [2, 3] : tensor<2x3xf32> into B""",
        lambda a, b: [b := b.copy(), b.__setitem__(np.s_[1::2, 2::3], a[1::3, 0, 2::2])][0],
    ),
    "constants": Case(
        "2x2xf32 2x2xf32",
        """%0 = arith.constant dense<[[0xff800000, 1.5], [-0.0, 2.5e+00]]> : A
        %1 = arith.constant dense<"0x0000803f0000004000004040000080bf"> : A
        %2 = arith.constant dense<[[true, false], [false, true]]> : tensor<2x2xi1>
        %3 = arith.select %2, %0, %1 : tensor<2x2xi1>, A
        %y = arith.mulf %3, %a : A""",
        lambda a: np.float32([[-np.inf, 2], [3, 2.5]]) * a,
    ),
    "elements": Case(
        "3xf32 6xf32",
        """%c1 = arith.constant 1 : index
        %x = tensor.extract %a[%c1] : A
        %g = tensor.generate {
        ^bb0(%i: index):
          %0 = arith.index_cast %i : index to i32
          %1 = arith.sitofp %0 : i32 to f32
          tensor.yield %1 : f32
        } : A
        %2 = tensor.insert %x into %g[%c1] : A
        %3 = tensor.from_elements %x : tensor<1xf32>
        %4 = tensor.splat %x : tensor<2xf32>
        %y = tensor.concat dim(0) %2, %3, %4 : (A, tensor<1xf32>, tensor<2xf32>) -> Y""",
        lambda a: np.float32([0, a[1], 2, a[1], a[1], a[1]]),
    ),
    "a trait, comments and a call in a region": Case(
        "2x3xf32 2x3xf32",
        """// %0 = memref.alloc() {
        %k = arith.constant dense<[[1.0, 2.0, 3.0],  // the 1st row :)
                                   [4.0, 5.0, 6.0]]> : A
        %y = linalg.generic #trait ins(%a : A) outs(%k : A) {  // was: %1 = scf.if
        ^bb0(%x: f32, %s: f32):
          %0 = func.call @less(%x, %s) : (f32, f32) -> f32
          linalg.yield %0 : f32
        } -> Y""",
        lambda a: a[:, ::-1] - np.arange(1, 7).reshape(2, 3),
        """// expected: %0 = tile.load
        #accesses = [affine_map<(i, j) -> (i, -j + 2)>, affine_map<(i, j) -> (i, j)>]
        #trait = {doc = "{%z = my.op}", indexing_maps = #accesses, iterator_types = ["parallel", "parallel"]}
        ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>
        func.func @less(%p: f32, %q: f32) -> f32 { %r = arith.subf %p, %q : f32  return %r : f32 }
        """,
    ),
    "unsigned kinds": Case(
        "40xi8 40xi8 40xi8",
        """%k = arith.constant dense<3> : A
        %0 = linalg.elementwise kind=#linalg.elementwise_kind<div_unsigned> ins(%a, %k : A, A) outs(%a : A) -> A
        %y = linalg.elementwise kind=#linalg.elementwise_kind<max_unsigned> ins(%0, %b : A, B) outs(%a : A) -> A""",
        lambda a, b: np.maximum(unsigned(a) // 3, unsigned(b)).view(np.int8),
    ),
    "functions by attribute": Case(
        "6xi8 6xf32 6xf32",
        """%0 = linalg.elemwise_unary {fun = #linalg.unary_fn<abs>} ins(%a : A) outs(%b : B) -> B
        %k = arith.constant 2.0 : f32
        %1 = linalg.elemwise_binary {fun = #linalg.binary_fn<add>} ins(%0, %k : B, f32) outs(%b : B) -> B
        %y = linalg.reciprocal ins(%1 : B) outs(%b : B) -> B""",
        lambda a, b: 1 / (abs(wide(a)) + 2),
        is_plain=False,
    ),
    "short regions with attributes": Case(
        "6xf32 6xf32 6xi1 6xi1",
        """%0 = linalg.map { arith.addf {fastmath = #arith.fastmath<fast>} } ins(%a, %b : A, B) outs(%a : A)
        %y = linalg.map { arith.cmpf {predicate = 4 : i64} } ins(%0, %b : A, B) outs(%c : C)""",
        lambda a, b, c: a < 0,
    ),
    "clamps and classes": Case(
        "8xf32 8xf32",
        """%0 = math.log %a : A
        %1 = math.isnan %0 : A
        %low = arith.constant dense<-0.5> : A
        %high = arith.constant dense<0.25> : A
        %2 = math.clampf %a to [%low, %high] : A
        %y = arith.select %1, %2, %a : tensor<8xi1>, A""",
        lambda a: np.maximum(a, -0.5),
    ),
    "a sum that calls itself parallel": Case(
        "4x6xf32 6xf32 4xf32 4xf32",
        generic("i, j -> i, j; j; i", "pp", "ins(%a, %b : A, B) outs(%c : C)", MULTIPLY_ADD),
        lambda a, b, c: a @ b + c,
    ),
    **{
        f"sums that overlap, as {kinds}": Case(
            "5xf32 3xf32 7xf32 7xf32",
            generic("i, j -> i; j; i + j", kinds, "ins(%a, %b : A, B) outs(%c : C)", MULTIPLY_ADD),
            lambda a, b, c: np.convolve(a, b) + c,
        )
        for kinds in ("pp", "pr")
    },
    "outputs with different loops": Case(
        "4x6xf32 4xf32 4x6xf32",
        """%e, %s = linalg.generic {
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
          iterator_types = ["parallel", "reduction"]} ins(%a : A) outs(%a, %b : A, B) {
        ^bb0(%x: f32, %unused: f32, %sum: f32):
          %0 = math.exp %x : f32
          %1 = arith.addf %0, %sum : f32
          linalg.yield %0, %1 : f32, f32
        } -> (A, B)
        %2 = linalg.broadcast ins(%s : B) outs(%a : A) dimensions = [1]
        %y = arith.subf %e, %2 : A""",
        lambda a, b: np.exp(a) - (np.exp(a).sum(1) + b)[:, None],
    ),
    "a slice drops only axes that are declared as 1": Case(
        "4x5x3xf32 5xf32",
        """%c1 = arith.constant 1 : index
        %c5 = arith.constant 5 : index
        %0 = tensor.extract_slice %a[2, 0, 1] [%c1, %c5, 1] [1, 1, 1] : A to tensor<?x?xf32>
        %y = tensor.extract_slice %0[0, 0] [1, 5] [1, 1] : tensor<?x?xf32> to Y""",
        lambda a: a[2, :, 1],
    ),
    "mixed signs with zero points": Case(
        "5x7xi8 7x3xi8 5x3xi32 5x3xi32",
        ZERO_POINTS
        + generic(
            "m, n, k -> m, k; k, n; m, n",
            "ppr",
            "ins(%a, %b : A, B) outs(%c : C)",
            """^bb0(%x: i8, %w: i8, %s: i32):
            %0 = arith.extui %x : i8 to i32
            %1 = arith.extsi %w : i8 to i32
            %2 = arith.subi %0, %p : i32
            %3 = arith.subi %1, %q : i32
            %4 = arith.muli %2, %3 : i32
            %5 = arith.addi %4, %s : i32
            linalg.yield %5 : i32""",
        ),
        lambda a, b, c: (wide(unsigned(a)) - 3) @ (wide(b) + 7) + c,
    ),
    "an expansion without its shape": Case(
        "3x4xf32 6x2xf32",
        """%0 = tensor.collapse_shape %a [[0, 1]] : A into tensor<?xf32>
        %1 = tensor.expand_shape %0 [[0, 1]] : tensor<?xf32> into tensor<?x2xf32>
        %y = tensor.cast %1 : tensor<?x2xf32> to Y""",
        lambda a: a.reshape(6, 2),
        is_plain=False,
    ),
    "sort": Case(
        "3x6xi8 3x6xf32 3x6xf32",
        """%0, %y = tm_tensor.sort dimension(1) outs(%a, %b : A, B) {
        ^bb0(%p: i8, %q: i8, %r: f32, %s: f32):
          %1 = arith.cmpi sge, %p, %q : i8
          tm_tensor.yield %1 : i1
        } -> A, B""",
        lambda a, b: np.take_along_axis(b, np.argsort(-wide(a), kind="stable"), 1),
        is_plain=False,
    ),
    "packed tiles": Case(
        "5x8xf32 2x3x2x4xf32 3x8xf32 3x8xf32",
        """%z = arith.constant 7.0 : f32
        %0 = linalg.pack %a padding_value(%z : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1]
          inner_tiles = [2, 4] into %b : A -> B
        %1 = tensor.extract_slice %0[0, 1, 0, 0] [2, 2, 2, 4] [1, 1, 1, 1] : B to tensor<2x2x2x4xf32>
        %2 = tensor.empty() : tensor<2x2x4x2xf32>
        %3 = linalg.transpose ins(%1 : tensor<2x2x2x4xf32>) outs(%2 : tensor<2x2x4x2xf32>) permutation = [1, 0, 3, 2]
        %y = linalg.unpack %3 inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %c : tensor<2x2x4x2xf32> -> C""",
        lambda a, b, c: a[2:],
    ),
}
