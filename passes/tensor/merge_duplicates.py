"""Needs tensor ops. Leaves no op that repeats one which has certainly run before it."""

from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination


class MergeDuplicates(CommonSubexpressionElimination):
    """Compute equal tensor ops once. This is xDSL's `cse`."""

    name = "merge-duplicates"
