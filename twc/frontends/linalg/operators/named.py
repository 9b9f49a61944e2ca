"""linalg.generic, and linalg's named ops, each as the maps and the region that it stands for."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from xdsl.ir.affine import AffineExpr, AffineMap

from twc.dialects.core.elements import BOOL, DType, is_float
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.linalg.conversion.body import Body, index_name
from twc.frontends.linalg.conversion.broadcasts import permuted
from twc.frontends.linalg.conversion.generic import generic_results
from twc.frontends.linalg.conversion.registry import CONVERTERS, Call, converts
from twc.frontends.linalg.text.records import Block, Op, Type


def _generic(call: Call, block: Block, maps: Any, operands: Sequence[Tensor], reduced: Any) -> list[Tensor]:
    wanted = [call.walk.is_used(name) for name in call.op.results] or [False] * len(call.op.types)
    return generic_results(Body(block, call.walk), maps, operands, reduced, wanted)


@converts("linalg.generic")
def generic(call: Call, *operands: Tensor) -> list[Tensor]:
    reduced = [kind == "reduction" for kind in call["iterator_types"]]
    return _generic(call, call.op.blocks[0], call["indexing_maps"], operands, reduced)


@converts("linalg.index")
def index(call: Call) -> Tensor:
    return call.walk.values[index_name(int(call["dim"]))]


def _function_of(call: Call) -> str:
    """An attribute names it, or else the op does."""
    attributes = call.op.attributes
    return str(attributes.get("kind") or attributes.get("fun") or call.op.name.removeprefix("linalg."))


class _Region:
    """Writes the region of a named op. Its arguments are "0", "1" and so on."""

    def __init__(self, call: Call, operands: Sequence[Tensor]) -> None:
        self._line, self._dtypes, self.dtype = call.op.line, [x.dtype for x in operands], operands[-1].dtype
        self._casts_unsigned = "unsigned" in f"{call.op.name} {call.op.attributes.get('cast')}"
        self._is_unsigned = "unsigned" in _function_of(call)
        self.block = Block([(str(n), Type("", dtype)) for n, dtype in enumerate(self._dtypes)])
        self.own = self.block.names[-1]

    def add(self, name: str, *operands: str, attributes: dict[str, Any] | None = None) -> str:
        if name not in CONVERTERS and name != "arith.constant":
            raise UnsupportedError(f"{name} is not supported")
        result = f"result {len(self.block.ops)}"
        types = [Type("", self.dtype)]
        self.block.ops.append(Op(name, list(operands), [result], types, attributes or {}, line=self._line))
        return result

    def cast(self, position: int) -> str:
        """An argument in the result's type."""
        name = _cast(self._dtypes[position], self.dtype, self._casts_unsigned)
        return self.add(f"arith.{name}", str(position)) if name else str(position)

    def apply(self, name: str, *operands: str) -> str:
        on_floats, on_signed, on_unsigned, on_bools = _ARITHMETIC[name].split()
        on_integers = on_bools if self.dtype == BOOL else on_unsigned if self._is_unsigned else on_signed
        return self.add(f"arith.{on_floats if is_float(self.dtype) else on_integers}", *operands)

    def yielding(self, name: str) -> Block:
        self.block.ops.append(Op("linalg.yield", [name]))
        return self.block


_ARITHMETIC = {
    "add": "addf addi addi ori",
    "sub": "subf subi subi xori",
    "mul": "mulf muli muli andi",
    "div": "divf divsi divui andi",
    "max": "maximumf maxsi maxui ori",
    "min": "minimumf minsi minui andi",
}


def _cast(source: DType, result: DType, is_unsigned: bool) -> str | None:
    sign = "ui" if is_unsigned or source.kind == "u" else "si"
    if source == result:
        return None
    if is_float(source):
        return "extf" if is_float(result) else f"fpto{sign}"
    return f"{sign}tofp" if is_float(result) else f"ext{sign}"


def _maps(letters: Sequence[str]) -> tuple[list[AffineMap], list[bool]]:
    """From the letters of each operand's axes. The loops that the last lacks are reduced."""
    loops = list(dict.fromkeys(letters[-1] + "".join(letters)))
    expressions = {letter: AffineExpr.dimension(loop) for loop, letter in enumerate(loops)}
    maps = [AffineMap(len(loops), 0, tuple(expressions[k] for k in each)) for each in letters]
    return maps, [letter not in letters[-1] for letter in loops]


def _multiplied(call: Call, operands: Sequence[Tensor]) -> Block:
    """Of two factors, or of those and their zero points."""
    region = _Region(call, operands)
    factors = [region.cast(0), region.cast(1)]
    if len(operands) == 5:
        factors = [region.apply("sub", x, region.cast(2 + n)) for n, x in enumerate(factors)]
    return region.yielding(region.apply("add", region.own, region.apply("mul", *factors)))


_PRODUCTS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "quantized_matmul": "mk,kn,,,mn",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_matmul_transpose_a": "bkm,bkn,bmn",
    "batch_matmul_transpose_b": "bmk,bnk,bmn",
    "quantized_batch_matmul": "bmk,bkn,,,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "mmt4d": "MKmk,NKnk,MNmn",
    "batch_mmt4d": "bMKmk,bNKnk,bMNmn",
    "contract": "",
}


@converts(*(f"linalg.{name}" for name in _PRODUCTS))
def contract(call: Call, *operands: Tensor) -> list[Tensor]:
    maps = call.op.attributes.get("indexing_maps") or _maps(_PRODUCTS[call.op.name[7:]].split(","))[0]
    reduced = [loop not in maps[-1].used_dims() for loop in range(maps[-1].num_dims)]
    return _generic(call, _multiplied(call, operands), maps, operands, reduced)


def _window_ops() -> dict[str, tuple[str, ...]]:
    """The letters of each one's input, window and result. The names spell the first two."""
    found = {"conv_1d": ("w",) * 3, "conv_2d": ("hw",) * 3, "conv_3d": ("dhw",) * 3}
    for space in ("w", "hw", "dhw"):
        rank, first, last = f"{len(space)}d", f"nc{space}", f"n{space}c"
        pairs = [(first, f"fc{space}"), (last, f"{space}cf"), (last, f"f{space}c")]
        pairs += [(f"ngc{space}", f"{k}c{space}") for k in ("gf", "fg")] + [(f"n{space}gc", f"gf{space}c")]
        found |= {f"conv_{rank}_{x}_{w}": (x, w, x.replace("c", "f")) for x, w in pairs}
        for x, w in ((first, f"c{space}"), (last, f"{space}c"), (last, f"{space}cm")):
            found[f"depthwise_conv_{rank}_{x}_{w}"] = x, w, x + "m" * ("m" in w)
        for x, kind in product((first, last), ("sum", "max", "min", "max_unsigned", "min_unsigned")):
            found[f"pooling_{x}_{kind}"] = x, space, x
    return found | {f"{name}_q": each for name, each in found.items() if "conv" in name}


_WINDOW_OPS = _window_ops()


@converts(*(f"linalg.{name}" for name in _WINDOW_OPS))
def over_windows(call: Call, *operands: Tensor) -> list[Tensor]:
    image, window, result = _WINDOW_OPS[name := call.op.name.removeprefix("linalg.")]
    space = [letter for letter in image if letter in "dhw"]
    taps = "".join(letter.upper() if letter in space else letter for letter in window)
    maps, reduced = _maps([image, taps, *[""] * (len(operands) - 3), result])
    strides, dilations = (
        np.broadcast_to(call.op.attributes.get(key, 1), len(space)).tolist()
        for key in ("strides", "dilations")
    )
    reads = list(maps[0].results)
    for letter, stride, dilation in zip(space, strides, dilations, strict=True):
        axis = image.index(letter)
        reads[axis] = reads[axis] * stride + maps[1].results[window.index(letter)] * dilation
    maps[0] = AffineMap(len(reduced), 0, tuple(reads))
    if "conv" in name:
        return _generic(call, _multiplied(call, operands), maps, operands, reduced)
    region, kind = _Region(call, operands), name.split("_")[2].replace("sum", "add")
    return _generic(
        call, region.yielding(region.apply(kind, region.own, region.cast(0))), maps, operands, reduced
    )


_ELEMENTWISE = {
    **{name: name for name in _ARITHMETIC},
    **{
        name: f"math.{name}"
        for name in ("ceil", "erf", "exp", "floor", "log", "round", "rsqrt", "sqrt", "tanh")
    },
    "abs": "math.absf",
    "negf": "arith.negf",
    "powf": "math.powf",
    "select": "arith.select",
    "div_unsigned": "div",
    "reciprocal": "div",
    "square": "mul",
    "copy": "",
    "fill": "",
}


@converts(*(f"linalg.{name}" for name in (*_ELEMENTWISE, "elementwise", "elemwise_unary", "elemwise_binary")))
def elementwise(call: Call, *operands: Tensor) -> list[Tensor]:
    name = _function_of(call).removesuffix("_signed").removesuffix("_unsigned")
    region, meaning = _Region(call, operands), _ELEMENTWISE.get(name, f"math.{name}")
    arguments = (
        region.block.names[:-1] if name == "select" else list(map(region.cast, range(len(operands) - 1)))
    )
    if name == "square":
        arguments *= 2
    if name == "reciprocal":
        arguments.insert(0, region.add("arith.constant", attributes={"value": np.ones((), region.dtype)}))
    if not meaning:
        (result,) = arguments
    else:
        result = (region.apply if meaning in _ARITHMETIC else region.add)(meaning, *arguments)
    return _mapped(call, region.yielding(result), operands)


def _mapped(call: Call, block: Block, operands: Sequence[Tensor]) -> list[Tensor]:
    rank = operands[-1].ndim
    maps = [AffineMap.identity(rank) if x.ndim else AffineMap(rank, 0, ()) for x in operands]
    return _generic(call, block, call.op.attributes.get("indexing_maps") or maps, operands, [False] * rank)


def _region_of(call: Call, operands: Sequence[Tensor], takes_output: bool) -> Block:
    """The short syntax names only the one op of the region."""
    if not call.op.blocks:
        region = _Region(call, operands)
        *inputs, own = region.block.names
        name, attributes = call["payload"]
        return region.yielding(region.add(name, *[own] * takes_output, *inputs, attributes=attributes))
    block = call.op.blocks[0]
    return Block([*block.arguments, ("output", Type(""))][: len(operands)], block.ops)


@converts("linalg.map")
def map_elements(call: Call, *operands: Tensor) -> list[Tensor]:
    return _mapped(call, _region_of(call, operands, takes_output=False), operands)


@converts("linalg.reduce")
def reduce(call: Call, *operands: Tensor) -> list[Tensor]:
    rank, count = operands[0].ndim, len(operands) // 2
    reduced = [axis in call["dimensions"] for axis in range(rank)]
    kept = AffineMap(rank, 0, tuple(AffineExpr.dimension(d) for d in range(rank) if not reduced[d]))
    maps = [AffineMap.identity(rank)] * count + [kept] * count
    return _generic(call, _region_of(call, operands, takes_output=True), maps, operands, reduced)


@converts("linalg.transpose")
def transpose(call: Call, x: Tensor, _: Tensor) -> Tensor:
    return permuted(x, call["permutation"])


@converts("linalg.broadcast")
def broadcast(call: Call, x: Tensor, output: Tensor) -> Tensor:
    return twct.broadcast_to(twct.expand_dims(x, call["dimensions"]), output.shape)


@converts("linalg.softmax")
def softmax(call: Call, x: Tensor, _: Tensor) -> Tensor:
    return twct.Softmax(x, int(call["dimension"]))
