"""Finds import cycles in twc's source: `python tests/tools/import_cycles.py [FOLDER]`.

Every import counts: in a function, under TYPE_CHECKING, or as a string for importlib. No file may reach
itself. Nor may any part of a folder, where its parts are each of its subfolders, and its own files together.
"""

import ast
import re
import sys
from collections import defaultdict
from fnmatch import filter as matching
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from os.path import commonpath
from pathlib import Path

ROOT = Path(__file__).parents[2]


def source_files(root):
    """Each file's path, by its module's name."""
    files = {}
    for folder, package in (("twc", ()), ("dialects", ("twc",)), ("passes", ("twc",))):
        for path in (root / folder).rglob("*.py"):
            path = path.relative_to(root)
            if path.parts[:2] not in (("twc", "dialects"), ("twc", "passes")):
                files[".".join((*package, *path.with_suffix("").parts)).removesuffix(".__init__")] = path
    return files


def imported_modules(text, modules):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in inner)
    if "import_module" in text or "__import__" in text:
        for name in re.findall(r'"(twc(?:\.[\w.{}]+)?)"', text):
            pattern = re.sub(r"\{.*?\}", "*", name)
            yield from (each for each in matching(modules, pattern) if each.count(".") == pattern.count("."))


def imports(root=ROOT):
    """Pairs of a file and a file that it imports."""
    files = source_files(root)
    return {
        (path, files[name])
        for path in files.values()
        for name in imported_modules((root / path).read_text(encoding="utf-8"), files)
        if name in files and files[name] != path
    }


def _part(path, folder):
    inner = path.relative_to(folder).parts
    return f"{folder / inner[0]}/" if len(inner) > 1 else f"{folder}/*.py"


def _cycles_among(edges):
    """`edges` has the imports that lead from one node to another. Each cycle is cut at its weakest edge."""
    edges = dict(edges)
    while True:
        graph = TopologicalSorter()
        for importer, imported in sorted(edges):
            graph.add(imported, importer)
        try:
            return graph.prepare()
        except CycleError as error:
            cycle = error.args[1]
        weakest = min(pairwise(cycle), key=lambda edge: len(edges[edge]))
        culprits = "".join(f"\n    {a} imports {b}" for a, b in sorted(edges.pop(weakest))[:4])
        yield " -> ".join(cycle) + culprits


def cycles(root=ROOT):
    """A description of each cycle."""
    edges = defaultdict(list)
    for a, b in imports(root):
        edges[str(a), str(b)].append((a, b))
        if a.parent != b.parent:
            folder = Path(commonpath([a.parent, b.parent]))
            edges[_part(a, folder), _part(b, folder)].append((a, b))
    return list(_cycles_among(edges))


if __name__ == "__main__":
    found = [cycle for cycle in cycles() if cycle.startswith(tuple(sys.argv[1:]) or "")]
    print(*found, f"{len(found)} cycles", sep="\n")
    sys.exit(bool(found))
