"""The side of the machine that faces the bus: AXI ports, DMA, fetch and registers."""
