"""The calls in one of Dynamo's graphs that set PyTorch's global state, such as `set_grad_enabled`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node


def mode_changes(module: GraphModule) -> Callable[[], Any] | None:
    """A function that makes those calls alone, and so leaves the state as the graph would."""
    graph, copies = Graph(), dict[Node, Node]()
    for node in module.graph.nodes:
        if _sets_state(node) and all(operand in copies for operand in node.all_input_nodes):
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(None)
    return GraphModule({}, graph).forward if copies else None


def _sets_state(node: Node) -> bool:
    has_value = isinstance(
        node.meta.get("example_value"),
        torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool | list | tuple,
    )
    # The levels of torch.func end within the graph, and may depend on its sizes.
    is_local = "functorch" in (getattr(node.target, "__module__", None) or "")
    is_operator = isinstance(node.target, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
    return node.op == "call_function" and not (has_value or is_local or is_operator)
