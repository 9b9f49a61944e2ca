"""Finds all that a model uses and twc lacks, before anything is converted."""

from collections import Counter
from collections.abc import Iterator, Sequence

from twc.dialects.core.errors import UnsupportedError
from twc.frontends.tflite.conversion.registry import CONVERTERS
from twc.frontends.tflite.model.records import Operator, Subgraph

_MOST_LISTED = 200


def _lacked_for(operator: Operator) -> Iterator[str]:
    kind = operator.kind
    if kind not in CONVERTERS:
        yield f"the custom operator {kind[:100]!r}" if operator.is_custom else kind
    elif lacked := {x.unsupported for x in (*operator.inputs, *operator.outputs) if x and x.unsupported}:
        yield from (f"{kind} with {each}" for each in sorted(lacked))
    else:
        _, types, position, *_ = CONVERTERS[kind]
        for x in filter(None, operator.inputs[position : position + 1]):
            if types is not None and x.dtype not in types:
                yield f"{kind} on {x.dtype}"


def check_support(subgraphs: Sequence[Subgraph]) -> None:
    lacked = Counter(each for graph in subgraphs for op in graph.operators for each in _lacked_for(op))
    listed = [each + f" ({count} times)" * (count > 1) for each, count in sorted(lacked.items())]
    ends = (*subgraphs[0].inputs, *subgraphs[0].outputs)
    listed += sorted({f"{x.unsupported} as inputs or outputs" for x in ends if x.unsupported})
    listed += ["handles of variables as inputs or outputs"] * any(x.role == "handle" for x in ends)
    if listed:
        more = ", ..." * (len(listed) > _MOST_LISTED)
        raise UnsupportedError(
            f"the model uses what twc does not support: {', '.join(listed[:_MOST_LISTED])}{more}"
        )
