"""An order in which a graph's nodes can run. ONNX asks for one, but some tools append nodes at the end."""

from collections.abc import Container, Iterator, Sequence

from onnx import NodeProto

from twc.dialects.core.errors import Error
from twc.frontends.onnx.model.size import subgraphs


def node_name(node: NodeProto, index: int) -> str:
    return str(node.name or f"{node.op_type}_{index}")


def _names_read(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from around them."""
    yield from node.input
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(tensor.values.name for tensor in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in _names_read(inner) if name not in own)
        yield from (value.name for value in graph.output if value.name not in own)


def running_order(nodes: Sequence[NodeProto], given: Container[str]) -> list[int]:
    """The nodes' positions, each after those that it reads from. A sorted graph keeps its order."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    done: dict[int, None] = {}
    for first in range(len(nodes)):
        waiting = {} if first in done else {first: _names_read(nodes[first])}
        path = list(waiting)
        while path:
            for name in waiting[path[-1]]:
                producer = producers.get(name)
                if producer is None or producer in done or name in given:
                    continue
                if producer in waiting:
                    culprit = node_name(nodes[producer], producer)
                    raise Error(f"the graph has a cycle: node {culprit!r} depends on its own output {name!r}")
                waiting[producer] = _names_read(nodes[producer])
                path.append(producer)
                break
            else:
                done[path.pop()] = None
    return list(done)
