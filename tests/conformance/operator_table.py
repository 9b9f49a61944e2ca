"""The page of the docs that says how each operator fared in the node tests."""

import re
from collections import Counter, defaultdict

import onnx
from node_tests import DISPUTED, DISPUTED_TESTS, FAILED, PASSED, REFUSED, node_tests

import twc.frontends.onnx.importer  # noqa: F401 (fills the table)
from twc.frontends.onnx.conversion.registry import CONVERTERS
from twc.frontends.onnx.conversion.support import why_unsupported

VERDICTS = (PASSED, REFUSED, DISPUTED, FAILED)


def operator_of(name):
    """The operator that a test is about. An expanded test is about the function that it spells out."""
    nodes = node_tests()[re.sub(r"_expanded(_ver\d+)?$", "", name)].model.graph.node
    return nodes[-1].domain, nodes[-1].op_type


def how_imported(domain, name):
    if (domain, name) in CONVERTERS:
        return "directly"
    newest = {domain: max(s.since_version for s in onnx.defs.get_all_schemas() if s.domain == domain)}
    return "expanded" if why_unsupported(domain, name, newest) is None else "refused"


def causes(messages):
    """Refusals without their nodes' names, and with their element types in one list."""
    types = sorted({kind for message in messages for kind in re.findall(r"element type (\w+)", message)})
    found = {", ".join(types)} - {""}
    for message in messages:
        if "uses operators" in message:
            found.update(re.findall(r"\(([a-z][^;)]*)", message))
        elif "element type" not in message:
            found.add(re.sub(r",? (which )?(is|are) not supported", "", message.rpartition(": ")[2]))
    return "; ".join(sorted(found))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def operator_table(results):
    """`results` has, for each target, the outcome of each test."""
    tests = defaultdict(list)
    for name in node_tests():
        tests[operator_of(name)].append(name)
    known = {(s.domain, s.name) for s in onnx.defs.get_all_schemas() if not s.domain} | set(CONVERTERS)
    rows = []
    for domain, name in sorted(known | set(tests)):
        outcomes = [[results[target][test] for test in tests[domain, name]] for target in results]
        rows.append(
            [
                f"{domain}.{name}".lstrip("."),
                how_imported(domain, name),
                len(tests[domain, name]),
                *(sum(verdict == PASSED for verdict, _ in each) for each in outcomes),
                causes([detail for each in outcomes for verdict, detail in each if verdict == REFUSED]),
            ]
        )
    counts = {
        target: Counter(verdict for verdict, _ in outcomes.values()) for target, outcomes in results.items()
    }
    totals = [[target, *(counted[verdict] for verdict in VERDICTS)] for target, counted in counts.items()]
    return f"""# ONNX operators

`make conformance` writes this page. It runs the {len(node_tests()):,} node tests of onnx {onnx.__version__}
through `twc.onnx.backend`, at their own tolerances. [ONNX models](onnx.md) describes the importer.

{table(["Target", *(verdict.capitalize() for verdict in VERDICTS)], totals)}

A refused test raised `twc.UnsupportedError` with its cause. A disputed test's expected value is itself off;
`tests/conformance/test_disputed.py` shows that for each, and checks twc against the right value.

{table(["Disputed test", "What is off"], [[f"`{name}`", why] for name, why in DISPUTED_TESTS.items()])}

An operator is imported directly, or expanded from the function that its schema defines. Its tests include
those that spell out its function.

{table(["Operator", "Imported", "Tests", *(f"Pass on `{target}`" for target in results), "Refused for"], rows)}
"""
