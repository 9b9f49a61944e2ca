from xdsl.ir import Dialect

from twc.dialects.tile.buffer_type import BufferType
from twc.dialects.tile.ops import TILE_OPS

Tile = Dialect("tile", list(TILE_OPS), [BufferType])
