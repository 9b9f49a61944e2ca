"""The AXI4 and AXI4-Lite ports, as their manager sees them, with the specification's signal names."""

from amaranth.lib.wiring import In, Member, Out, Signature

ADDRESS_BITS = 32
OKAY, SUBORDINATE_ERROR = 0, 2
INCREMENTING = 1


def _channel(name: str, is_response: bool, **widths: int) -> dict[str, Member]:
    forwards, backwards = (In, Out) if is_response else (Out, In)
    members = {f"{name}{field}": forwards(width) for field, width in (widths | {"valid": 1}).items()}
    return members | {f"{name}ready": backwards(1)}


def axi4(data_bytes: int) -> Signature:
    burst = {"id": 1, "addr": ADDRESS_BITS, "len": 8, "size": 3, "burst": 2, "lock": 1, "cache": 4, "prot": 3}
    return Signature(
        _channel("aw", False, **burst)
        | _channel("w", False, data=8 * data_bytes, strb=data_bytes, last=1)
        | _channel("b", True, id=1, resp=2)
        | _channel("ar", False, **burst)
        | _channel("r", True, id=1, data=8 * data_bytes, resp=2, last=1)
    )


def axi4_lite(address_bits: int) -> Signature:
    return Signature(
        _channel("aw", False, addr=address_bits, prot=3)
        | _channel("w", False, data=32, strb=4)
        | _channel("b", True, resp=2)
        | _channel("ar", False, addr=address_bits, prot=3)
        | _channel("r", True, data=32, resp=2)
    )
