"""The limits on a model's nodes, checked before any node is imported."""

from collections.abc import Mapping, Sequence

from onnx import FunctionProto, GraphProto, NodeProto

from twc.dialects.core.errors import Error
from twc.dialects.core.limits import MAX_OPS, MAX_TENSOR_NESTING

FunctionKey = tuple[str, str, str]


def function_key(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def check_node_count(count: int) -> None:
    if count > MAX_OPS:
        raise Error(f"a model has at most {MAX_OPS:,} nodes once its functions are expanded")


def check_nesting(depth: int) -> None:
    if depth > MAX_TENSOR_NESTING:
        raise Error(f"functions and subgraphs nest at most {MAX_TENSOR_NESTING} deep")


def check_size(nodes: Sequence[NodeProto], functions: Mapping[FunctionKey, FunctionProto]) -> None:
    """Count with subgraphs and with every call expanded, but visit each function once."""
    sizes: dict[FunctionKey, int] = {}

    def size(nodes: Sequence[NodeProto], depth: int) -> int:
        check_nesting(depth)
        check_node_count(total := len(nodes))
        for node in nodes:
            for graph in subgraphs(node):
                check_node_count(total := total + size(graph.node, depth + 1))
            if functions and (key := function_key(node)) in functions:
                if key not in sizes:
                    sizes[key] = 0  # the import refuses a recursive call, and can say where it is
                    sizes[key] = size(functions[key].node, depth + 1)
                check_node_count(total := total + sizes[key])
        return total

    size(nodes, 0)
