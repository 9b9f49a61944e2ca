"""Which of a model's operators twc lacks, and why."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from onnx import FunctionProto, ModelProto, NodeProto, defs

from twc.dialects.core.errors import Error, UnsupportedError
from twc.frontends.onnx.conversion.registry import CONVERTERS, find_converter
from twc.frontends.onnx.conversion.schemas import find_schema, opsets_of, standard_domain
from twc.frontends.onnx.model.size import FunctionKey, check_size, function_key, subgraphs

OLDEST_OPSET = 7

IN_EVERY_OPSET = {"LayerNormalization"}
"""ONNX Runtime's optimizers write these whether or not the model's opset has them."""

REFUSED = {
    name: reason
    for reason, names in {
        "strings": "RegexFullMatch StringConcat StringNormalizer StringSplit",
        "random": "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
        "its shape depends on data": "ImageDecoder",
    }.items()
    for name in names.split()
}


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def model_opsets(model: ModelProto) -> dict[str, int]:
    opsets = opsets_of(model.opset_import, {})
    if not opsets:
        raise Error("the model does not say which opset it uses")
    newest = defs.onnx_opset_version()
    if opsets.get("", 0) > newest:
        raise UnsupportedError(f"the model uses opset {opsets['']}; this onnx package knows up to {newest}")
    return opsets


def why_unsupported(domain: str, name: str, opsets: Mapping[str, int]) -> str | None:
    """None for an operator that can be imported; else the reason, which may be empty."""
    if domain not in opsets:
        return "the model imports no opset of its domain"
    opset = opsets[domain]
    schema = find_schema(domain, name, opset)
    if not domain and opset and name in IN_EVERY_OPSET:
        return None
    if domain == "com.microsoft.nchwc":
        return "laid out for one CPU; optimize at the extended level"
    if not domain and schema is None and find_schema("", name, defs.onnx_opset_version()):
        return f"not in opset {opset}"
    if not domain and schema and opset < OLDEST_OPSET and _changed(name, opset):
        return f"opset {opset} is older than {OLDEST_OPSET}"
    if find_converter(domain, name, opset):
        return None
    if not domain and name in REFUSED:
        return REFUSED[name]
    return None if schema and schema.is_function else ""


def _changed(name: str, opset: int) -> bool:
    versions = {defs.get_schema(name, version).since_version for version in (opset, OLDEST_OPSET)}
    return len(versions) > 1


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _nested(graph.node)


def check_support(model: ModelProto) -> None:
    """Refuse the model with a list of all the operators that stand in its way."""
    functions, opsets = local_functions(model), model_opsets(model)
    check_size(model.graph.node, functions)
    waiting = [(model.graph.node, opsets)]
    unsupported: Counter[tuple[str, str, str]] = Counter()
    unseen = dict(functions)
    while waiting:
        nodes, imported = waiting.pop()
        for key, count in Counter(map(function_key, _nested(nodes))).items():
            domain, name = standard_domain(key[0]), key[1]
            if key in functions and (domain, name) not in CONVERTERS:
                if function := unseen.pop(key, None):
                    waiting.append((function.node, opsets_of(function.opset_import, opsets)))
            elif (reason := why_unsupported(domain, name, imported)) is not None:
                unsupported[domain, name, reason] += count
    if unsupported:
        entries = sorted(describe(*key, count) for key, count in unsupported.items())
        raise UnsupportedError(f"the model uses operators that are not supported: {', '.join(entries)}")


def describe(domain: str, name: str, reason: str, count: int = 1) -> str:
    notes = "; ".join(filter(None, [reason, f"{count} nodes" if count > 1 else ""]))
    return f"{domain}{'.' if domain else ''}{name}{f' ({notes})' if notes else ''}"
