"""A generic op as tensor ops that decompose into the same iteration space again.

They go by way of named ops so that folding, quantization and layout treat them like any other model's.
"""

import math
import string
from collections.abc import Mapping, Sequence
from typing import Any, cast

from xdsl.ir.affine import AffineMap

from twc.dialects.core.elements import BOOL, INT8, INT32, UINT8, is_float, value_range
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.operations import Combiner, identity
from twc.dialects.core.sizes import least_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import ConvertOp, SubtractOp
from twc.frontends.linalg.conversion.body import Body
from twc.frontends.linalg.conversion.broadcasts import only_number, source_of
from twc.frontends.linalg.conversion.space import Space
from twc.frontends.linalg.conversion.windows import Windowed
from twc.frontends.linalg.text.records import predicate_of

COMBINERS: dict[str, Combiner] = {
    f"arith.{name}": cast(Combiner, combiner)
    for combiner, names in {
        "add": "addf addi",
        "multiply": "mulf muli",
        "maximum": "maximumf maxsi maxnumf ori",
        "minimum": "minimumf minsi minnumf andi",
    }.items()
    for name in names.split()
}
_ON_BOOLS = ("arith.ori", "arith.andi")
_SKIPS_NAN = ("arith.maxnumf", "arith.minnumf")
_BEATS = {"maximum": ("ogt", "sgt"), "minimum": ("olt", "slt")}


def _narrow(x: Tensor) -> tuple[Tensor, int] | None:
    """The 8-bit integers and the zero point that x is the difference of."""
    zero: Any = 0
    if (rhs := source_of(x, SubtractOp, 1)) is not None and (zero := only_number(rhs)) is not None:
        x = cast(Tensor, source_of(x, SubtractOp))
    while (source := source_of(x, ConvertOp)) is not None and source.dtype.itemsize < x.dtype.itemsize:
        if x.dtype.kind != "i" or zero is None:
            break
        if source.dtype in (INT8, UINT8):
            low, high = value_range(source.dtype)
            return (source, zero) if low <= zero <= high else None
        x = source
    return None


def generic_results(
    body: Body,
    maps: Sequence[AffineMap],
    operands: Sequence[Tensor],
    declared: Sequence[bool],
    wanted: Sequence[bool],
) -> list[Tensor]:
    """`declared` marks the loops that are called reductions. A result that is not wanted may be anything."""
    names, yielded = body.block.names, body.block.yielded
    if len(names) != len(operands):
        raise Error(f"its region has {len(names)} arguments for {len(operands)} operands")
    if len(maps) != len(operands):
        raise Error(f"it has {len(maps)} indexing maps for {len(operands)} operands")
    if len(yielded) != len(wanted) or not 0 < len(yielded) <= len(names):
        raise Error(f"its region yields {len(yielded)} values for {len(wanted)} results")
    first = len(names) - len(yielded)
    groups: dict[frozenset[int], dict[str, str]] = {}
    for name, indexing, value in zip(names[first:], maps[first:], yielded, strict=True):
        groups.setdefault(frozenset(indexing.used_dims()), {})[name] = value
    results: dict[str, Tensor] = {}
    for group in groups.values():
        if body.sources(*group.values(), *body.conditions) & (set(names[first:]) - group.keys()):
            raise UnsupportedError("an output that depends on one with other loops is not supported")
        generic = _Generic(body, maps, operands, declared, group)
        results.update(
            zip(group, generic.results([wanted[names.index(x) - first] for x in group]), strict=True)
        )
    return [results[name] for name in names[first:]]


class _Generic:
    """Computes outputs whose maps have the same loops."""

    def __init__(
        self,
        body: Body,
        maps: Sequence[AffineMap],
        operands: Sequence[Tensor],
        declared: Sequence[bool],
        yields: Mapping[str, str],
    ) -> None:
        self.body, self.space = body, Space(maps, operands, len(declared))
        self.outputs, self.yielded = list(yields), list(yields.values())
        self.operands = dict(zip(body.block.names, operands, strict=True))
        self.maps = dict(zip(body.block.names, maps, strict=True))
        self._views: dict[str, Tensor] = {}
        # Upstream's loops run in order whatever they are called, so the maps and the region decide.
        kept, is_carried = self.maps[self.outputs[0]].used_dims(), self._is_carried(*self.yielded)
        self.space.reduced = [
            loop
            for loop, size in enumerate(self.space.extents)
            if loop not in kept and (declared[loop] or (is_carried and size != 1))
        ]

    def results(self, wanted: Sequence[bool]) -> list[Tensor]:
        """Those that are not wanted may keep their first values."""
        if any(size == 0 for size in self.space.extents):
            return [self.operands[name] for name in self.outputs]
        if self._is_carried(*self.yielded) and any(
            self.space.may_overlap(self.maps[x]) for x in self.outputs
        ):
            return [self._scattered(position) for position in range(len(self.outputs))]
        if not self.space.reduced:
            found: Sequence[Tensor | None] = self.body.evaluate(self.yielded, self._view, checks=True)
        elif self._is_carried(*self.body.conditions):
            found = self._step_by_step()
        else:
            self.body.evaluate([], self._view, checks=True)
            found = [self._reduced(n) if is_wanted else None for n, is_wanted in enumerate(wanted)]
            if any(x is None and is_wanted for x, is_wanted in zip(found, wanted, strict=True)):
                found = [y if x is None else x for x, y in zip(found, self._step_by_step(), strict=True)]
        return [
            self.operands[name] if x is None else self.space.stored(x, self.maps[name], self.operands[name])
            for name, x in zip(self.outputs, found, strict=True)
        ]

    def _view(self, name: str) -> Tensor:
        if name not in self._views and name in self.operands:
            self._views[name] = self.space.view(self.operands[name], self.maps[name])
        elif name not in self._views:
            self._views[name] = self.space.index(int(name.split()[1]))
        return self._views[name]

    def _value(self, name: str) -> Tensor:
        return self.space.with_loops(self.body.evaluate([name], self._view)[0])

    def _is_carried(self, *names: str) -> bool:
        return not self.body.sources(*names).isdisjoint(self.outputs)

    def _combination(self, position: int) -> tuple[str, str] | None:
        """The op that merges a term into an output, and that term."""
        op, own = self.body.definitions.get(self.yielded[position]), self.outputs[position]
        if op is None or op.name not in COMBINERS or own not in op.operands or len(op.operands) != 2:
            return None
        term = op.operands[op.operands[0] == own]
        is_bool = self.operands[own].dtype == BOOL
        return None if self._is_carried(term) or is_bool != (op.name in _ON_BOOLS) else (op.name, term)

    def _scattered(self, position: int) -> Tensor:
        """An output of which several points update one element, as in a transposed convolution."""
        name, combination = self.outputs[position], self._combination(position)
        if combination is None or combination[0] in _SKIPS_NAN or self._is_carried(*self.body.conditions):
            raise UnsupportedError(
                f"points may share an element of the output {self.maps[name]}, "
                "so it can only take a sum, product, maximum or minimum"
            )
        self.body.evaluate([], self._view, checks=True)
        combiner, output = COMBINERS[combination[0]], self.operands[name]
        terms = self._along_loops(combiner, self._value(combination[1])).astype(output.dtype)
        return self.space.stored(terms, self.maps[name], output, combiner)

    def _reduced(self, position: int) -> Tensor | None:
        if (combination := self._combination(position)) is None:
            return self._position_of_best(position)
        (name, term), start = combination, self._view(self.outputs[position])
        combiner = COMBINERS[name]
        neutral = identity(combiner, start.dtype)
        if name in _SKIPS_NAN:
            x = self._value(term)
            total = self._along_loops(combiner, twct.where(x == x, x, neutral))
            if (first := only_number(start)) is None or math.isnan(first):
                none = self._along_loops("minimum", x != x)
                merged = twct.elementwise(combiner, twct.where(start == start, start, neutral), total)
                return twct.where(none, start, merged)
        else:
            total = self._product(term) if combiner == "add" else None
            total = self._pooled(term, combiner) if total is None else total
            total = self._along_loops(combiner, self._value(term)) if total is None else total
        total = total.astype(start.dtype)
        return total if only_number(start) == neutral else twct.elementwise(combiner, total, start)

    def _over_loops(self, x: Tensor) -> Tensor:
        pairs = enumerate(zip(self.space.extents, x.shape, strict=True))
        return twct.broadcast_to(
            x, [whole if d in self.space.reduced else size for d, (whole, size) in pairs]
        )

    def _along_loops(self, combiner: Combiner, x: Tensor) -> Tensor:
        return twct.reduce(combiner, self._over_loops(x), self.space.reduced, keepdims=True)

    def _windowed(self, term: str) -> tuple[Windowed, Tensor] | None:
        """For a term that is a function of one operand with windows: those, and that function of the operand."""
        varying = [x for x in self.body.sources(term) if x not in self.operands or self.operands[x].ndim]
        if len(varying) != 1 or (name := varying[0]) not in self.operands:
            return None
        if (windowed := Windowed.find(self.space, self.maps[name])) is None:
            return None
        (x,) = self.body.evaluate([term], self.operands.__getitem__)
        return (windowed, x) if x.shape == self.operands[name].shape else None

    def _pooled(self, term: str, combiner: Combiner) -> Tensor | None:
        found = self._windowed(term)
        return found and found[0].pool(found[1], combiner)

    def _product(self, term: str) -> Tensor | None:
        op = self.body.definitions.get(term)
        if op is None or COMBINERS.get(op.name) != "multiply" or len(set(op.operands)) != 2:
            return None
        for first, second in (op.operands, op.operands[::-1]):
            if found := self._windowed(first):
                (x, weights), zeros = self._factors(found[1], self._value(second))
                sources = self.body.sources(second) & self.maps.keys()
                loops = {d for name in sources for d in self.maps[name].used_dims()}
                loops |= {d for d, size in enumerate(weights.shape) if size != 1}
                if (y := found[0].convolve(x, weights, loops, zeros)) is not None:
                    return y
        a, b = map(self._value, op.operands)
        if not any(a.shape[d] != 1 != b.shape[d] for d in self.space.reduced) or a.shape == b.shape:
            return None
        (a, b), (a_zero, b_zero) = self._factors(a, b)
        a, b = self._over_loops(a), self._over_loops(b)
        total = self._contracted(a, b)
        if a_zero:
            total -= a_zero * self._along_loops("add", b.astype(INT32) - b_zero)
        return total - b_zero * self._along_loops("add", a) if b_zero else total

    def _factors(self, a: Tensor, b: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
        """As narrow as they are stored, if their sum is one that 8-bit products give. With their zero points."""
        if a.dtype.itemsize <= INT32.itemsize and (first := _narrow(a)) and (second := _narrow(b)):
            return (first[0], second[0]), (first[1], second[1])
        return (a, b), (0, 0)

    def _contracted(self, a: Tensor, b: Tensor) -> Tensor:
        loops = [[d for d, size in enumerate(x.shape) if size != 1] for x in (a, b)]
        kept = sorted({*loops[0], *loops[1]} - set(self.space.reduced))
        first, second, result = ("".join(string.ascii_letters[d] for d in each) for each in (*loops, kept))
        operands = (x.reshape([x.shape[d] for d in own]) for x, own in zip((a, b), loops, strict=True))
        y = twct.einsum(f"{first},{second}->{result}", *operands)
        return y.reshape([size if d in kept else 1 for d, size in enumerate(self.space.extents)])

    def _position_of_best(self, position: int) -> Tensor | None:
        """For `select(term > best, index, own)` along one loop, beside an output that keeps the best term."""
        op, (loop, *others) = self.body.definitions.get(self.yielded[position]), self.space.reduced
        test = self.body.definitions.get(op.operands[0]) if op and op.name == "arith.select" else None
        if not (op and test and test.name in ("arith.cmpf", "arith.cmpi")) or others:
            return None
        (term, best), (_, index, own) = test.operands, op.operands
        combination = self._combination(self.outputs.index(best)) if best in self.outputs else None
        if not combination or combination[1] != term or combination[0] in (*_SKIPS_NAN, *_ON_BOOLS):
            return None
        combiner = COMBINERS[combination[0]]
        if predicate_of(test) not in _BEATS.get(combiner, ()) or own != self.outputs[position]:
            return None
        if not self._is_index(index, loop) or least_of(self.space.extents[loop]) < 1:
            return None
        places, positions = self.space.index(loop), self._view(own)
        x, start = self._over_loops(self._value(term)), self._view(best)
        if is_float(x.dtype):  # nothing beats a NaN, so the search ends at the first
            end = twct.where(x != x, places, places.size).min(loop, keepdims=True)
            x = twct.where(places < end, x, identity(combiner, x.dtype))
        find, peak = twct.argmax if combiner == "maximum" else twct.argmin, self._along_loops(combiner, x)
        wins = peak > start if combiner == "maximum" else peak < start
        return twct.where(wins, find(x, loop, keepdims=True).astype(positions.dtype), positions)

    def _is_index(self, name: str, loop: int) -> bool:
        op = self.body.definitions.get(name)
        if op and op.name in ("arith.index_cast", "arith.index_castui"):
            op = self.body.definitions.get(op.operands[0])
        return op is not None and op.name == "linalg.index" and int(op.attributes["dim"]) == loop

    def _step_by_step(self) -> list[Tensor]:
        """Any reduction at all, as a loop over its points in their order."""
        space = self.space
        shape = [1 if loop in space.reduced else size for loop, size in enumerate(space.extents)]

        def step(count: Tensor, *carried: Tensor) -> list[Tensor]:
            indices = [space.index(loop) for loop in range(space.rank)]
            for loop in reversed(space.reduced):
                indices[loop], count = count % space.extents[loop], count // space.extents[loop]

            def source(name: str) -> Tensor:
                if name in self.outputs:
                    return carried[self.outputs.index(name)]
                if name in self.operands:
                    return space.view_at(self.operands[name], self.maps[name], indices)
                return indices[int(name.split()[1])]

            return [
                twct.broadcast_to(x, shape) for x in self.body.evaluate(self.yielded, source, checks=True)
            ]

        starts = [twct.broadcast_to(self._view(name), shape) for name in self.outputs]
        return list(twct.For(math.prod(space.extents[loop] for loop in space.reduced), starts, step))
