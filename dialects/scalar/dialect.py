from xdsl.ir import Dialect

from twc.dialects.core.rewriting import add_canonicalization_patterns
from twc.dialects.scalar import ops
from twc.dialects.scalar.canonicalization import CANONICALIZATION_PATTERNS

_OPS = [kind for kind in vars(ops).values() if isinstance(kind, type) and issubclass(kind, ops.ScalarOp)]

Scalar = Dialect("scalar", [kind for kind in _OPS if "name" in vars(kind)], [ops.MemoryType])
add_canonicalization_patterns(Scalar, CANONICALIZATION_PATTERNS)
