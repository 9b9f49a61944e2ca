"""Builds Tensor Lang from the ATen operators that PyTorch dispatches.

Models run on fake tensors, which hold no data. PyTorch thus decides every shape, type and stride, and the
table only has to say what the values are.
"""

from collections.abc import Callable, Generator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.sizes import Dim, Size, dims_in, least_of, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Node, Tensor, require_in_range
from twc.frontends.torch.aten.arrays import as_array, form_of
from twc.frontends.torch.aten.decompositions import (
    DECOMPOSITIONS,
    FROM_VALUES,
    is_composite,
    pytorch_decomposition,
)
from twc.frontends.torch.aten.preconditions import PRECONDITIONS
from twc.frontends.torch.aten.registry import look_up
from twc.frontends.torch.aten.schemas import functional_form, in_schema_order, mapped, tensors_in
from twc.frontends.torch.aten.symbols import Symbols, as_sizes
from twc.frontends.torch.memory.kernel_layouts import KernelLayouts
from twc.frontends.torch.memory.layouts import Layout
from twc.frontends.torch.memory.overlaps import check_overlaps
from twc.frontends.torch.memory.storage import Selection, Storage
from twc.frontends.torch.operators import convert, is_convertible
from twc.frontends.torch.operators.promotion import cast
from twc.frontends.torch.tracing.assertions import ASSERTIONS

DEPENDS_ON_DATA = "a shape or a Python number would depend on data"
_MOST_NESTED = 3
"""How often an operator may turn up within its own decomposition."""

_BY_LAYOUT = ("as_strided.default", "view.dtype", "_conj.default", "_neg_view.default")
"""Views whose values follow from the storage, not from the values of their operand."""
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@cache
def _has_no_values(op: OpOverload) -> bool:
    """Whether it only asks about sizes and types, or marks a span for the profiler."""
    if op.namespace != "aten":
        return op.namespace in ("prim", "profiler")
    if not op._schema.returns:
        return op is torch.ops.aten._assert_tensor_metadata.default
    gives_tensors = any("Tensor" in str(result.type) for result in op._schema.returns)
    reads = torch.Tag.data_dependent_output in op.tags or is_composite(op)
    return not (gives_tensors or reads or op._schema.is_mutable)


@cache
def _may_alias(op: OpOverload) -> bool:
    """Whether in eager mode a result may share memory with an operand. Not every schema tells."""
    is_unsafe_view = op.__name__.startswith(("_unsafe_view", "unsafe_split"))
    aliases = op.is_view or op._schema.is_mutable or is_composite(op) or is_unsafe_view
    return aliases and op is not torch.ops.aten.lift_fresh.default  # whose operand is a constant of the graph


@cache
def _eager_decomposition(op: OpOverload) -> Callable[..., Any] | None:
    """PyTorch's Python stand-ins for operators such as dropout copy where eager mode returns the operand."""
    if torch.Tag.maybe_aliasing_or_mutating in op.tags and is_composite(op):
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)
        return partial(op._op_dk, _COMPOSITE) if has_kernel else op.decompose
    return pytorch_decomposition(op)


def _casts_to_out(op: OpOverload, result: torch.dtype, out: torch.dtype) -> bool:
    """Other operators raise an error for an `out` of another type, or compute in that type."""
    return torch.Tag.pointwise in op.tags and not result.is_complex and torch.can_cast(result, out)


def _check_squeeze(op: OpOverload, arguments: list[Any]) -> None:
    """PyTorch traces as if a size with a range were at least 2."""
    if op.overloadpacket is torch.ops.aten.squeeze and (shape := Layout.of(arguments[0]).shape):
        axes = arguments[1] if arguments[1:] else range(len(shape))
        for size in (shape[axis] for axis in ([axes] if isinstance(axes, int) else axes)):
            if isinstance(size, Size) and least_of(size) < 2 and any(x.least < 2 for x in dims_in(size)):
                raise UnsupportedError(f"the number of its axes depends on whether {size} is 1")


def storage_id(x: torch.Tensor) -> int:
    return x.untyped_storage()._cdata


class Tracer(TorchDispatchMode):
    """While it is active, the memory of each fake tensor that PyTorch makes gets a Storage.

    With `exact_strides`, results have the strides of eager mode. They matter where memory is written, addressed
    or handed back to PyTorch. `symbols` has the dimensions with ranges, if there are any.
    """

    def __init__(self, checks: list[Node], exact_strides: bool, symbols: Symbols | None) -> None:
        super().__init__()
        self.checks = checks
        self.place = ""
        self.refusals: dict[str, str] = {}
        """What could not be converted, and where it first occurs."""
        self.uses_offsets = False
        """Whether the values depend on where in their storages the tensors start."""
        self.captured: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """The real tensors that the graph holds itself, each with its fake one."""
        self.symbols = symbols
        self._fakes = FakeTensorMode(shape_env=symbols)
        self._kernel_layouts = KernelLayouts() if exact_strides else None
        self._storages: dict[int, tuple[torch.Tensor, Storage]] = {}
        """Each with a fake tensor that keeps its id in use."""
        self._read_only: frozenset[Storage] = frozenset()
        self._pending: list[OpOverload] = []

    @contextmanager
    def paused(self) -> Generator[None]:
        """Operators make fake tensors without values."""
        with _disable_current_modes(), self._faking():
            yield

    @contextmanager
    def _faking(self) -> Generator[None]:
        # Many of PyTorch's kernels take symbolic sizes only in their Python versions.
        with self._fakes, enable_python_dispatcher() if self.symbols else nullcontext():
            yield

    @contextmanager
    def in_body(self) -> Generator[None]:
        """Of a branch or loop, which can write only the tensors that it makes."""
        outer, self._read_only = self._read_only, frozenset(storage for _, storage in self._storages.values())
        try:
            yield
        finally:
            self._read_only = outer

    def new(self, layout: Layout, value: Tensor, size: int | None = None) -> torch.Tensor:
        """A fake tensor with a storage of its own, which may be said to have `size` elements."""
        return self.on_new(Storage(layout, value), layout, size)

    def on_new(self, storage: Storage, layout: Layout, size: int | None = None) -> torch.Tensor:
        with self.paused():
            if layout.is_static or not self.symbols:
                return self._bind(layout.allocated(size), storage)
            shape, strides, offset = self.symbols.symbolic(layout[:3])
            if layout.offset:
                memory = torch.empty(self.symbols.symbolic(layout.end), dtype=layout.dtype)
                fake = memory.as_strided(shape, strides, offset)
            else:
                fake = torch.empty_strided(shape, strides, dtype=layout.dtype)
            return self._bind(layout.with_signs(fake), storage)

    def view(self, fake: torch.Tensor, layout: Layout) -> torch.Tensor:
        """Another fake tensor on the same storage."""
        with self.paused():
            return layout.on(fake.untyped_storage())

    def like(self, model: torch.Tensor, value: Tensor) -> torch.Tensor:
        """A new fake tensor with the model's shape and order of axes."""
        layout = Layout.of(model)
        return self.new(layout if layout.is_whole else layout.compacted(), value)

    def constant(self, real: torch.Tensor, copy: bool = False) -> torch.Tensor:
        with _disable_current_modes():
            value = twct.constant(as_array(real), copy=copy)
            return self.new(Layout.of(real), value, real.untyped_storage().nbytes() // real.itemsize)

    def adopted(self, x: torch.Tensor) -> torch.Tensor:
        return x if isinstance(x, FakeTensor) else self.constant(x, copy=True)

    def capture(self, real: torch.Tensor) -> torch.Tensor:
        if id(real) not in self.captured:
            self.captured[id(real)] = real, self.adopted(real)
        return self.captured[id(real)][1]

    def selected(self, fake: torch.Tensor, axis: int, index: Tensor) -> torch.Tensor:
        """`fake.select(axis, index)` for an index from data."""
        size = form_of(fake).shape[axis % fake.ndim]
        require_in_range(index, size, "an index", lowest=-size)
        with self.paused():
            first = Layout.of(fake.select(axis, 0))
        return self.on_new(
            Selection(first, self.storage(fake), Layout.of(fake), axis % fake.ndim, index), first
        )

    def _bind(self, fake: torch.Tensor, storage: Storage) -> torch.Tensor:
        self._storages[storage_id(fake)] = fake, storage
        return fake

    def _is_known(self, fake: torch.Tensor) -> bool:
        return storage_id(fake) in self._storages

    def storage(self, fake: torch.Tensor) -> Storage:
        if not self._is_known(fake):
            raise UnsupportedError("a result that serves only training is used")
        return self._storages[storage_id(fake)][1]

    def value(self, fake: torch.Tensor) -> Tensor:
        layout = Layout.of(fake)
        return self.storage(fake).read(layout)

    def refuse(self, name: str, error: UnsupportedError) -> None:
        self.refusals.setdefault(f"{name}: {error}" if str(error) else name, self.place)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _has_no_values(func):
            return func(*args, **kwargs or {})
        args, kwargs = mapped(self.adopted, args), mapped(self.adopted, kwargs or {})
        self._pending.append(func)
        try:
            return self._laid_out(func, args, kwargs, self._dispatch(func, args, kwargs))
        except UnsupportedError as error:
            if len(self._pending) > 1:
                raise
            # Go on with unknown values, to name every operator that is missing.
            self.refuse(str(func), error)
            if not func._schema.returns:
                return None
            results = self._infer(func, args, kwargs)
            for fake in tensors_in(results):
                shape, dtype = form_of(fake)
                unknown = twct.Placeholder(shape, dtype=dtype)
                if self._is_known(fake):
                    self.storage(fake).remember(Layout.of(fake), unknown)
                else:
                    self._bind(fake, Storage(Layout.of(fake), unknown))
            return results
        finally:
            self._pending.pop()

    def _infer(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        with self._faking():
            return op(*args, **kwargs)

    def _dispatch(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if torch.Tag.inplace_view in op.tags:
            return self._change_layout(op, args, kwargs)
        if op._schema.is_mutable and (functional := functional_form(op)):
            return self._in_place(op, functional, args, kwargs)
        arguments = in_schema_order(op, args, kwargs)
        if not op._schema.is_mutable:
            if assertion := look_up(ASSERTIONS, op):
                return assertion(*as_sizes(mapped(self.value, arguments)))
            if op.namespace == "aten" and op.__name__ in _BY_LAYOUT:
                return self._by_layout(op, args, kwargs)
            if op is torch.ops.aten.as_strided_scatter.default:
                return self._as_strided_scatter(*arguments)
            if op is torch.ops.aten.nonzero.default and not self.value(args[0]).is_constant:
                return self._nonzero(args[0])
            if function := look_up(FROM_VALUES, op):
                return self._from_values(function, arguments)
            self._decompose(look_up(PRECONDITIONS, op), arguments, {})
            if (results := self._decompose(look_up(DECOMPOSITIONS, op), arguments, {})) is not NotImplemented:
                return results
            if is_convertible(op):
                _check_squeeze(op, arguments)
                return self._convert(op, arguments, self._infer(op, args, kwargs))
        if torch.Tag.nondeterministic_seeded in op.tags and not is_composite(op):
            raise UnsupportedError("it is random; if the model is in training mode, call its eval()")
        if self._pending.count(op) <= _MOST_NESTED:
            results = self._decompose(_eager_decomposition(op), args, kwargs)
            if results is not NotImplemented:
                return results
        if torch.Tag.dynamic_output_shape in op.tags:
            raise UnsupportedError(DEPENDS_ON_DATA)
        is_inner = op.namespace == "aten" and op.overloadpacket is not self._pending[0].overloadpacket
        raise UnsupportedError(f"it needs {op}" if is_inner else "")

    def _laid_out(self, op: OpOverload, args: Any, kwargs: Any, results: Any) -> Any:
        """The results, in memory of their own and with their strides wherever eager mode has them so.

        A decomposition may well return its operand, or a view of something larger.
        """
        fakes, taken = tensors_in(results), set(map(storage_id, tensors_in([args, kwargs])))
        if _may_alias(op) and any(storage_id(fake) in taken for fake in fakes):
            return results
        is_exact = len(self._pending) == 1 and not op._schema.is_mutable
        layouts = self._kernel_layouts if is_exact else None
        wanted = iter(layouts.of(op, args, kwargs, fakes, self.symbols) if layouts else map(Layout.of, fakes))

        def settled(fake: torch.Tensor) -> torch.Tensor:
            layout, is_shared = next(wanted), storage_id(fake) in taken and not _may_alias(op)
            taken.add(storage_id(fake))
            if not self._is_known(fake) or (layout == Layout.of(fake) and not is_shared):
                return fake
            keeps_layout = layout.is_whole or layout != Layout.of(fake)
            return self.new(layout if keeps_layout else layout.compacted(), self.value(fake))

        return _replaced(settled, results)

    def _decompose(self, function: Callable[..., Any] | None, args: Any, kwargs: Any) -> Any:
        if function is None:
            return NotImplemented
        with self:
            return function(*args, **kwargs)

    def _from_values(self, function: Callable[..., Any], arguments: list[Any]) -> Any:
        if not all(self.value(fake).is_constant for fake in tensors_in(arguments)):
            raise UnsupportedError(DEPENDS_ON_DATA)
        result = function(*mapped(lambda fake: self.value(fake).numpy(), arguments))
        return result if isinstance(result, int | float) else self.constant(torch.from_numpy(result))

    def _nonzero(self, fake: torch.Tensor) -> torch.Tensor:
        chosen = self.value(fake) != 0
        chosen = chosen.any(-1) if fake.is_complex() else chosen
        positions = twct.stack(twct.nonzero(chosen if fake.ndim else chosen[None]))[: fake.ndim]
        if isinstance(count := positions.shape[1], Dim):
            self.symbols = self._fakes.shape_env = self.symbols or Symbols()
            self.symbols.add_from_data(count)
        return self.new(Layout.dense([count, fake.ndim], torch.int64, [1, 0]), positions.T)

    def _convert(self, op: OpOverload, arguments: list[Any], results: Any) -> Any:
        values = iter(convert(op, as_sizes(arguments), self.value, tensors_in(results)))

        def valued(fake: torch.Tensor) -> torch.Tensor:
            if (value := next(values, None)) is None:
                return fake
            layout, value = Layout.of(fake), value.astype(form_of(fake).dtype)
            if not self._is_known(fake):
                is_blank = (
                    op.__name__.startswith(("empty_strided", "new_empty_strided")) and not layout.is_dense
                )
                self._bind(
                    fake, Storage.zeroed(layout.end, layout.dtype) if is_blank else Storage(layout, value)
                )
            elif _may_alias(op):
                self.storage(fake).remember(layout, value)
            else:
                return self.like(fake, value)
            return fake

        return _replaced(valued, results)

    def _by_layout(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if op.__name__.startswith("as_strided") and in_schema_order(op, args, kwargs)[3] is not None:
            self.uses_offsets = True
            if self.storage(args[0]).shift is not None:
                raise UnsupportedError("the tensor's offset depends on data")
        result = self._infer(op, args, kwargs)
        if op.__name__.startswith("as_strided"):
            self.storage(result).check_within(Layout.of(result))
        self.value(result)
        return result

    def _change_layout(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Operators such as `unsqueeze_` and `set_`, which leave memory as it is."""
        if (functional := functional_form(op)) and functional.is_view:
            self._dispatch(functional, args, kwargs)
        self.uses_offsets |= op.overloadpacket is torch.ops.aten.set_
        result = self._infer(op, args, kwargs)
        if not (functional and functional.is_view):
            self.storage(result).check_within(Layout.of(result))
        self.value(result)
        return result

    def _as_strided_scatter(self, x: torch.Tensor, values: torch.Tensor, *place: Any) -> torch.Tensor:
        """PyTorch copies all of the storage, unless the tensor is an expanded one."""
        layout, storage = Layout.of(x), self.storage(x)
        if any(
            most_of(size) > 1 and not stride
            for size, stride in zip(layout.shape, layout.strides, strict=True)
        ):
            result = self._decompose(torch.clone, [x], {})
        elif storage.shift is not None:
            raise UnsupportedError("the tensor's offset depends on data")
        else:
            self.uses_offsets = True  # the result keeps the offset
            result = self.on_new(storage.copy(), layout, x.untyped_storage().nbytes() // x.itemsize)
        self._decompose(lambda: result.as_strided(*place).copy_(values), [], {})
        return result

    def _in_place(self, op: OpOverload, functional: OpOverload, args: Any, kwargs: Any) -> Any:
        outs = [argument.name for argument in op._schema.arguments if argument.is_out]
        targets = [kwargs[name] for name in outs] or [args[0]]
        operands = {name: value for name, value in kwargs.items() if name not in outs}
        results = tensors_in(self._dispatch(functional, args, operands))
        values = [self.value(result) for result in results]
        for target, result, value in zip(tensors_in(targets), results, values, strict=True):
            if result is target:  # dropout that drops nothing
                continue
            if target.shape != result.shape or target.is_complex() != result.is_complex():
                raise UnsupportedError("it would change the shape of the tensor that it writes")
            if outs and target.dtype != result.dtype and not _casts_to_out(op, result.dtype, target.dtype):
                raise UnsupportedError(f"its `out` is {target.dtype}, not {result.dtype}")
            storage, layout = self.storage(target), Layout.of(target)
            if storage.root in self._read_only:
                raise UnsupportedError("a branch or loop writes a tensor from outside it")
            sharers = [Layout.of(x) for x in tensors_in([args, operands]) if self.storage(x) is storage]
            check_overlaps(op, layout, sharers)
            storage.write(layout, cast(value, form_of(target).dtype))
        if not op._schema.returns:
            return None
        return targets[0] if len(targets) == 1 else tuple(targets)


def _replaced(function: Callable[[torch.Tensor], torch.Tensor], results: Any) -> Any:
    """An operator's results, with each tensor replaced."""
    replaced = mapped(function, results)
    return tuple(replaced) if isinstance(results, tuple) else replaced
