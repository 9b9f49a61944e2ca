"""Scalar Lang inside Tile Lang: a function on single elements of buffers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import twc.dialects.scalar.builder as sl
from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import INT64
from twc.dialects.core.interface import Space
from twc.dialects.core.locations import refusal
from twc.dialects.tile import ops
from twc.dialects.tile.lang.emitter import emit, scope
from twc.dialects.tile.lang.index import Index, Int, as_int, index_value
from twc.dialects.tile.lang.views import View, as_view, buffer_value
from twc.dialects.vec.builder import FromValues


class Elements:
    """A buffer as Scalar Lang sees it. `shape` and `strides` are vectors, and every index is checked."""

    def __init__(self, view: View, parameters: Iterator[sl.Value], *, writable: bool) -> None:
        self.address, self.dtype = next(parameters), view.dtype
        self.shape = FromValues([next(parameters) if isinstance(x, Index) else x for x in view.shape], INT64)
        self.strides = FromValues(view.strides, INT64)
        self.space: Space = view.space
        self._view, self._writable = view, writable

    def _place(self, index: Any) -> sl.Value:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != len(self._view.extents):
            raise refusal(f"{self._view} takes {len(self._view.extents)} indices, not {len(indices)}")
        place = self.address
        for axis, own in enumerate(indices):
            if (value := sl.as_value(own)).dtype.kind not in "iu":
                raise refusal(f"an index is an integer, not {value.dtype}; convert it with astype")
            checked = sl.CheckIndex(sl.apply("saturate", value, dtype=INT64), self.shape[axis])
            place = place + checked * self.strides[axis] * self.dtype.itemsize
        return place

    def load(self, memory: sl.Memory, index: Any) -> sl.Value:
        return sl.Read(memory, self._place(index), self.dtype, space=self.space)

    def store(self, memory: sl.Memory, index: Any, value: Any) -> sl.Memory:
        """The memory with `value`, converted to the buffer's type, at `index`."""
        if not self._writable:
            raise refusal(f"{self._view} is an input here, so it cannot be written")
        element = value.astype(self.dtype) if isinstance(value, sl.Value) else sl.Constant(value, self.dtype)
        return sl.Write(memory, self._place(index), element, space=self.space)

    def __repr__(self) -> str:
        return repr(self._view)


def scalar(function: Callable[..., sl.Memory], outputs: View | Sequence[View], *inputs: View | Int) -> None:
    """Run `function(memory, *outputs, *inputs)`, which gives the new memory and writes all of `outputs`.

    It gets buffers as `Elements` and indices as Scalar Lang values.
    """
    kernel = scope().kernel
    written = [as_view(view) for view in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    arguments = [*written, *(x if isinstance(x, View) else as_int(x) for x in inputs)]
    sizes = sum(isinstance(size, Index) for x in arguments if isinstance(x, View) for size in x.shape)

    def body(memory: sl.Memory, *values: sl.Value) -> sl.Memory:
        parameters = iter(values)
        handed = [
            Elements(x, parameters, writable=i < len(written)) if isinstance(x, View) else next(parameters)
            for i, x in enumerate(arguments)
        ]
        return call_back("a Scalar Lang kernel", function, memory, *handed)

    name = f"{kernel.name}_scalar{len(kernel.scalar_functions)}"
    kernel.scalar_functions.append(sl.build_function(name, len(arguments) + sizes, body, private=True))
    operands = [buffer_value(x) if isinstance(x, View) else index_value(x) for x in arguments]
    emit(ops.CallScalarOp, operands, callee=name, written=len(written))
