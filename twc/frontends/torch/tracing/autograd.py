"""What autograd sees of a compiled graph: twc computes no gradients, and lets none go wrong."""

from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node

from twc.dialects.core.errors import UnsupportedError

NO_GRADIENTS = "twc compiles for inference and computes no gradients"


class _NoGradient(torch.autograd.Function):
    """Lets inference run outside `torch.no_grad`, while training fails rather than learn nothing."""

    @staticmethod
    def forward(ctx: Any, result: list[torch.Tensor], is_view: bool, *_: torch.Tensor) -> torch.Tensor:
        # PyTorch refuses to write a view from here, which would bypass the history of the memory's owner.
        return result[0].view_as(result[0]) if is_view else result[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise UnsupportedError(NO_GRADIENTS)


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _has_history(node: Any) -> bool:
    return getattr(_example(node), "grad_fn", None) is not None


class Histories:
    """Which tensors would require gradients after the graph ran in eager mode. Dynamo's examples tell."""

    def __init__(self, module: GraphModule) -> None:
        arguments = module.graph.find_nodes(op="placeholder")
        results: Any = module.graph.output_node().args[0]
        self._arguments = [i for i, node in enumerate(arguments) if _has_history(node)]
        self._results = [
            (i, _has_history(node))
            for i, node in enumerate(results)
            if getattr(_example(node), "requires_grad", False)
        ]

    def record(self, arguments: Sequence[Any], written: Collection[int], results: list[Any]) -> None:
        """Give them to the written arguments and, by replacing them, to the results."""
        rewritten = [arguments[i] for i in self._arguments if i in written]
        if not (rewritten or self._results) or torch.is_inference_mode_enabled():
            return
        tracked = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
        with torch.enable_grad():
            # Without these edges, the gradient with respect to an argument would be taken around the refusal.
            origin = _NoGradient.apply([torch.empty(0)], False, torch.empty(0, requires_grad=True), *tracked)
            for x in rewritten:
                x.copy_(_NoGradient.apply([x.detach().clone()], False, origin))
            shared = {x.untyped_storage()._cdata for x in tracked}
            for i, has_history in self._results:
                if results[i].requires_grad:  # an argument itself
                    continue
                if has_history:
                    is_view = results[i].untyped_storage()._cdata in shared
                    results[i] = _NoGradient.apply([results[i]], is_view, origin)
                else:
                    results[i] = results[i].detach().requires_grad_()


def check_no_tangents(arguments: Sequence[Any]) -> None:
    if forward_ad._current_level >= 0 and any(
        isinstance(x, torch.Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in arguments
    ):
        raise UnsupportedError(f"{NO_GRADIENTS}, in forward mode either")
