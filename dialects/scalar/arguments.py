"""How many arguments a Scalar Lang program takes, which stays the same when passes find some unused."""

from twc.dialects.core.module import Annotation

ARGUMENT_COUNT = Annotation("twc.arguments", int, 0)
"""On the entry function."""
