"""Each rule of the tile dialect and of the structured tensor ops, by its message."""

import pytest

import twc

TILE_ARGUMENTS = (
    "%a: !tile.buffer<4xf32>, %b: !tile.buffer<5xf32>, %m: !tile.buffer<4x4xf32>, %k: !tile.buffer<4xi64>, "
    "%sum: !tile.buffer<4xf32, [0]>, %i: i64, %f: f32, %yes: i1, %v: vector<4xf32>"
)
SAME = "body = Body(x0: f32) {}"
FIRST = "body = Body(x0: f32, x1: i64) {t2 = abs(x0)}"

TILE_RULES = [
    ("%0 = tile.alloc() : !tile.buffer<4xf32, [2]>", "must give a static row-major buffer"),
    ("%0 = tile.alloc() : f32", "f32 should be of base attribute tile.buffer"),
    ("%0 = tile.alloc() : !tile.buffer<?xf32>", "a buffer with a '?' size needs strides"),
    ("%0 = tile.alloc() : !tile.buffer<4xf32, [1, 1]>", "a buffer needs one stride per size"),
    ("%0 = tile.alloc(address = -1) : !tile.buffer<4xf32>", "its address cannot be negative"),
    (
        "%0 = tile.alloc() : !tile.buffer<4xf32> %1 = tile.view(%0) : !tile.buffer<4xf32> "
        "tile.dealloc(%0) tile.if(%yes) { tile.copy(%a, %1) } {}",
        "tile.copy: uses a buffer after its tile.dealloc",
    ),
    ("tile.dealloc(%a)", "needs an allocation of its own block"),
    (
        "%0 = tile.constant(values = Values(f32, [1], [1.0])) : !tile.buffer<4xf32>",
        "its values' size and type",
    ),
    ("%0 = tile.view(%a) : !tile.buffer<4xi32>", "cannot change the type or space"),
    ("%0 = tile.view(%a, %i) : !tile.buffer<4xf32>", "needs one index per step and one size per '?'"),
    (
        "%0 = tile.view(%a, %f, steps = [1]) : !tile.buffer<4xf32>",
        "operand 'numbers' at position 1 does not verify",
    ),
    ("%0 = tile.view(%a, offset = 1) : !tile.buffer<4xf32>", "reaches positions 1 to 4 of 4 elements"),
    ("%0 = tile.pack(%a, tiles = [0]) : !tile.buffer<4xf32>", "needs one positive tile size per dimension"),
    ("%0 = tile.pack(%a, tiles = [3]) : !tile.buffer<4xf32>", "must give a row-major buffer of shape [2, 3]"),
    ("tile.for(%i, %i, step = 0) (%j: i64) {}", "its step must be positive"),
    ("tile.for(%i, %i) {}", "its block takes one i64"),
    (
        "tile.for(%i, %i, parallel = true) (%j: i64) { tile.for(%i, %i, parallel = true) (%l: i64) {} }",
        "parallel loops cannot nest",
    ),
    ("tile.for(%i, %i, %a) (%j: i64) {}", "can end early only on a buffer of one i1"),
    (
        "%0 = tile.alloc() : !tile.buffer<1xi1> tile.for(%i, %i, %0, parallel = true) (%j: i64) {}",
        "a parallel loop cannot end early",
    ),
    ('tile.check(%i, message = "no")', "operand 'condition' at position 0 does not verify"),
    ("tile.if(%i) {} {}", "operand 'condition' at position 0 does not verify"),
    ("tile.if(%yes) (%j: i64) {} {}", "its blocks take no arguments"),
    ("%0 = tile.load(%a) : i32", "must give the buffer's element type"),
    ("tile.fill(%a, %i)", "its value must have the buffer's element type"),
    (
        f"%0 = tile.view(%m) : !tile.buffer<4x4xf32, [1, 1]> tile.compute(%0, %m, {SAME})",
        "must be ordered to write one place twice",
    ),
    ("tile.copy(%a, %b)", "its buffers must have one shape"),
    ("tile.copy(%a, %k)", "cannot change the element type"),
    (f"tile.compute(%a, %v, {SAME})", "takes no vectors"),
    (f"tile.compute(%a, %k, {SAME})", "the body's inputs must have the inputs' element types"),
    (f"tile.compute(%k, %a, {SAME})", "the body must give the destination's element type"),
    (f"tile.compute(%sum, %a, {SAME})", "needs a combiner to reduce or accumulate"),
    (
        f'tile.compute(%a, %a, combiner = "add", ordered = true, {SAME})',
        "an ordered combiner must accumulate",
    ),
    (f"tile.compute(%a, %a, lookups = [[]], {SAME})", "needs one list of lookups per operand"),
    (
        f"tile.compute(%a, %a, %k, lookups = [[Lookup(1, 1, 4)], [], []], {FIRST})",
        "must be ordered to look up",
    ),
    (f"tile.compute(%a, %a, %k, lookups = [[], [Lookup(0, 1, 4)], []], {FIRST})", "a plain integer input"),
    ("tile.matmul(%m, %m, %a, %yes)", "needs shapes [m..., n], [m..., k...] and [k..., n]"),
    ("tile.matmul(%m, %m, %m, %yes, %b)", "prefetches need shape [k...]"),
    ("tile.matmul(%k, %a, %m, %yes)", "cannot multiply these element types"),
    ("tile.matmul(%m, %m, %m, %i)", "operand 'accumulate' at position 3 does not verify"),
    ("tile.nest(loops = []) (%j: i64) {}", "its block takes no arguments"),
    ("tile.nest(loops = []) { tile.fill(%a, %f) }", "holds only allocs, static views and computes"),
    (f"tile.nest(loops = []) {{ tile.compute(%a, %f, {SAME}) }}", "its computes take only buffers"),
    (f"tile.nest(loops = [5]) {{ tile.compute(%a, %a, {SAME}) }}", "each compute must start with the loops"),
    ("tile.nest(loops = [4], tiles = [5]) {}", "needs no tiles, or a size within each loop"),
    ('tile.call_scalar(%a, callee = "nothing")', "there is no function @nothing"),
    ('tile.call_scalar(%i, callee = "main")', "operand 'destination' at position 0 does not verify"),
    ('tile.call_scalar(%a, %i, callee = "main")', "needs a function from the memory and 2 i64 to the memory"),
    # The rules of every op's form, and of bodies.
    ("tile.copy(%a)", "Expected 2 operands, but got 1"),
    ("%0 = tile.copy(%a, %a) : f32", "Expected 0 results, but got 1"),
    ("tile.copy(%a, %a, fast = true)", "has no property 'fast'"),
    ("tile.compute(%a, %a)", "property 'body' expected"),
    ("tile.compute(%a, %a, body = 3)", "cannot take this value for 'body'"),
    ("tile.copy(%a, %nothing)", "%nothing is not defined here"),
    ("tile.compute(%a, %a, body = Body(x0: f32) {t1 = abs(t9)})", "'t9' is not defined"),
    ("tile.compute(%a, %a, body = Body(x0: f32) {t1 = not(x0)})", "not is not defined on f32"),
    ("tile.compute(%a, body = Body() {})", "a body needs a value"),
]


def generic(extents="[4]", read="Access([1])", write="Access([1])", rest=SAME, operands="%a", result="4xf32"):
    maps = f"extents = {extents}, reads = [{read}], write = {write}"
    return f"tensor.generic({operands}, {maps}, {rest}) : tensor<{result}>"


def fused(loops, inner, results="%1", types="tensor<4xf32>"):
    return f"tensor.fused(loops = {loops}) : {types} {{ %1 = {generic()} {inner} tensor.yield({results}) }}"


def assemble(places, operands="%a", result="4xf32"):
    return f"tensor.assemble({operands}, places = [{places}]) : tensor<{result}>"


STRUCTURED_RULES = [
    (generic(extents="[0]"), "extents must be positive"),
    (generic(read=""), "needs one read per input"),
    (generic(operands="%k"), "the body's inputs must have the inputs' element types"),
    (generic(result="4xi32"), "the body must give the result's element type"),
    (generic(read="Access([1, 1])"), "an access needs one stride per extent"),
    (generic(read="Access([2])"), "an access reaches positions 0 to 6 of 4 elements"),
    (generic(read="Access([0], lookups = [Lookup(0, 1, 4)])"), "a lookup needs a plain integer input"),
    (
        generic(read="Access([0], lookups = [Lookup(1, 1, 0)]), Access([1])", operands="%a, %k", rest=FIRST),
        "a lookup needs a positive size",
    ),
    (generic(result="8xf32"), "must write each result element once"),
    (generic(write="Access([0])", result="f32"), "a write stride of 0 needs a combiner"),
    (generic(operands="%k, %a").replace("generic", "overwrite"), "must have the destination's type"),
    ("tensor.pin(%a, tiles = [2], order = [0]) : tensor<4xi32>", "gives its operand's type"),
    ("tensor.pin(%a, tiles = [0], order = [0]) : tensor<4xf32>", "needs a positive tile size for each axis"),
    ("tensor.pin(%a, tiles = [2], order = [1]) : tensor<4xf32>", "its order must name each axis once"),
    ('tensor.custom(%a, op = "mine") : f32', "f32 should be of base attribute tensor"),
    (assemble(""), "needs one place per piece"),
    (assemble("Place([4], Access([1]))", "%k"), "pieces must have the result's type"),
    (assemble("Place([3], Access([1]))"), "a place must be the size of its piece"),
    (assemble("Place([4], Access([1]))", result="5xf32"), "the pieces must fill the result"),
    (fused("[4]", "%2 = tensor.abs(%1) : tensor<4xf32>"), "holds only generics and a yield"),
    (fused("[4]", "", results="%a"), "must yield its generics' results"),
    (fused("[2]", ""), "each generic must start with the shared loops"),
    (fused("[4]", "%2 = " + generic(operands="%1", read="Access([-1], offset = 3)")), "at a different point"),
]


def refusal(text):
    with pytest.raises(twc.Error) as caught:
        twc.parse(text)
    return str(caught.value)


@pytest.mark.parametrize(("op", "message"), TILE_RULES)
def test_tile_rule(op, message):
    assert message in refusal(f"func.func @main({TILE_ARGUMENTS}) {{\n{op}\nfunc.return\n}}")


@pytest.mark.parametrize(("op", "message"), STRUCTURED_RULES)
def test_structured_rule(op, message):
    assert message in refusal(
        f"func.func @main(%a: tensor<4xf32>, %k: tensor<4xi64>) {{\n%0 = {op}\nfunc.return\n}}"
    )


def test_a_value_is_yielded_once():
    op = fused("[4]", "", "%1, %1", "tensor<4xf32>, tensor<4xf32>")
    assert "cannot yield a value twice" in refusal(
        f"func.func @main(%a: tensor<4xf32>) {{ %0:2 = {op} func.return }}"
    )
