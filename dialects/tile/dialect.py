from xdsl.ir import Dialect

from twc.dialects.core.rewriting import add_canonicalization_patterns
from twc.dialects.tile.buffer_type import BufferType
from twc.dialects.tile.canonicalize import PATTERNS
from twc.dialects.tile.ops import TILE_OPS

Tile = Dialect("tile", list(TILE_OPS), [BufferType])
add_canonicalization_patterns(Tile, PATTERNS)
