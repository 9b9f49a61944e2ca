from xdsl.ir import Dialect

from twc.dialects.core.op import ops_defined_in
from twc.dialects.core.rewriting import add_canonicalization_patterns
from twc.dialects.tile import nest, ops
from twc.dialects.tile.buffer_type import BufferType
from twc.dialects.tile.canonicalize import PATTERNS

Tile = Dialect("tile", [*ops_defined_in(ops, nest)], [BufferType])
add_canonicalization_patterns(Tile, PATTERNS)
