"""A call's segments laid out in one memory, as a hardware bench has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twc.dialects.core.elements import UINT8, Array
from twc.dialects.core.interface import ALIGNMENT, Segment, align
from twc.engines.image import Image
from twc.engines.protocol import SegmentKey


class FlatMemory:
    def __init__(
        self, program: Image, inputs: Sequence[Array], outputs: Sequence[Array], shared: Array, cores: int
    ) -> None:
        self.segments: dict[SegmentKey, Array] = {("shared", 0): shared}
        """Views of the call's own arrays, so they show what a run changes."""
        self.segments |= {
            ("private", core): np.zeros(program.assembly.memory.private, UINT8) for core in range(cores)
        }
        self.segments["constants", 0] = program.constants
        self.segments |= {("input", at): array.reshape(-1).view(UINT8) for at, array in enumerate(inputs)}
        self.segments |= {("output", at): array.reshape(-1).view(UINT8) for at, array in enumerate(outputs)}
        self.has_flash = program.target.flash is not None
        self.bases: dict[SegmentKey, int] = {}
        end = 0
        for key, data in self.segments.items():
            self.bases[key], end = end, align(end + len(data))
        self.size = max(end, ALIGNMENT)  # a Verilog memory cannot be empty

    def image(self) -> Array:
        image = np.zeros(self.size, UINT8)
        for key, data in self.segments.items():
            image[self.bases[key] :][: len(data)] = data
        return image

    def take_results(self, image: Array) -> None:
        """Copy what a run can have changed from an image into the call's arrays."""
        for key, data in self.segments.items():
            if key[0] in ("shared", "output"):
                data[:] = image[self.bases[key] :][: len(data)]

    def place(self, segment: Segment, index: int) -> dict[str, int]:
        return {"address": self.bases[segment, index], "bytes": len(self.segments[segment, index])}

    def listing(self) -> list[dict[str, Any]]:
        """The `segments` of map.json."""
        return [
            {
                "segment": segment,
                "index": index,
                **self.place(segment, index),
                "compare": segment != "private",
                "memory": "flash" if segment == "constants" and self.has_flash else "main",
            }
            for segment, index in self.segments
        ]
