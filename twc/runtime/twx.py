"""The .twx file: a preamble, a JSON header, and sections of bytes. docs/programs.md gives the layout."""

import json
import os
import struct
import zlib
from collections.abc import Mapping
from functools import partial
from itertools import accumulate
from types import ModuleType
from typing import Any, BinaryIO, TypeVar

import numpy as np
from xxhash import xxh3_128

from twc.dialects.core.elements import BY_SHORT_NAME, SHORT_NAMES, UINT8, Array
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import KernelInfo, MemoryPlan, Quantization, Signature, TensorSpec, align
from twc.dialects.core.memo import collect_if_due
from twc.dialects.core.sizes import dims_in, from_json, to_json
from twc.dialects.opcode import encoding
from twc.dialects.opcode.assembly import Assembly, aligned_bytes
from twc.dialects.opcode.custom import Definition, opcode_of
from twc.dialects.target.description import Target
from twc.engines.image import EncodedInstructions, Image
from twc.support.threads import concurrently, in_parts

_Image = TypeVar("_Image", bound=Image)

MAGIC = b"\x89TWX\r\n\x1a\n"
VERSION = 2
"""Goes up only when an older twc would misread a file. Readers skip header keys that they do not know."""

# Magic, version, CRC-32 of all that follows the preamble, size of the header, size of the file.
_PREAMBLE = struct.Struct("<8sIIQQ")

# A large file ends in a digest that is several times as fast to check as its CRC-32.
_DIGEST_FROM_BYTES = 1 << 20
_DIGEST_BYTES = 16

_MOST_PIECES_AT_ONCE = 1024
_ROOM_FOR_SECTIONS = 1024
"""The bytes of a header that can list all the sections of machine code."""


def _native_engine() -> ModuleType:
    """It is imported late, since LLVM is slow to load and a small program may never need it."""
    from twc.engines.native import engine

    return engine


def write(program: Image, file: BinaryIO, native: bool) -> None:
    if native:
        _native_engine().precompile(program)
    file.writelines(_pieces(program, program.sections if native else {}))


def write_entry(program: Image, file: BinaryIO) -> None:
    """For the cache, which only this twc reads: a large file needs no CRC beside its digest.

    A thread writes the weights while the machine code is made, which goes after them.
    """
    header, body = _laid_out(program, {})
    room, written = len(header) + _ROOM_FOR_SECTIONS, len(body)
    file.seek(start := _PREAMBLE.size + room)
    if program.target.timed:
        file.writelines(body)
    else:
        file.seek(concurrently(partial(_finish, program), partial(_write_at, file.fileno(), start, body))[1])
        header, body = _laid_out(program, program.sections)
    assert len(header) <= room
    header = header.ljust(room)
    preamble, digest = _seals(program, header, body, needs_crc=False)
    file.writelines([*body[written:], digest])
    file.seek(0)
    file.writelines([preamble, header])


def _finish(program: Image) -> None:
    collect_if_due()  # the compiler's garbage, while the other core is busy anyway
    _native_engine().precompile(program)


def _write_at(descriptor: int, position: int, pieces: list[Any]) -> int:
    """Where they end. It makes few calls, since each waits for the GIL while another thread runs Python."""
    left = [memoryview(piece) for piece in pieces if len(piece)]
    while left:
        position += (count := os.pwritev(descriptor, left[:_MOST_PIECES_AT_ONCE], position))
        while left and count >= len(left[0]):
            count -= len(left.pop(0))
        if count:
            left[0] = left[0][count:]
    return position


def to_bytes(program: Image) -> bytes:
    return b"".join(_pieces(program, {}))


def read(path: str | os.PathLike[str], kind: type[_Image]) -> _Image:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < _DIGEST_FROM_BYTES:  # a pipe has no size
                return from_bytes(file.read(), kind)
            if os.pread(file.fileno(), len(MAGIC), 0) != MAGIC:
                raise Error("not a .twx file")
            # Reading and checking a large file leave Python idle, so it loads the engine meanwhile.
            return concurrently(_native_engine, lambda: _read(_contents(file.fileno(), size), kind))[1]
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {os.fspath(path)}: {getattr(error, 'strerror', None) or error}") from None
    except Error as error:
        raise Error(f"{os.fspath(path)}: {error}") from None


def _contents(descriptor: int, size: int) -> Array:
    """A copy, since a map would change with the file. Touching new memory is slow, so threads share the work."""
    data = aligned_bytes(size, zeroed=False)

    def fill(start: int, end: int) -> int:
        """Where the file ends, as far as this part can tell."""
        while start < end and (count := os.preadv(descriptor, [data[start:end].data], start)):
            start += count
        return size if start == end else start

    length = min(in_parts(fill, size))
    data.flags.writeable = False
    return data[:length]


def from_bytes(data: bytes, kind: type[_Image]) -> _Image:
    copy = aligned_bytes(len(data))
    copy[:] = np.frombuffer(data, UINT8)
    copy.flags.writeable = False
    return _read(copy, kind)


def _pieces(program: Image, optional: Mapping[str, bytes]) -> list[Any]:
    header, body = _laid_out(program, optional)
    preamble, digest = _seals(program, header, body)
    return [preamble, header, *body, digest]


def _laid_out(program: Image, optional: Mapping[str, bytes]) -> tuple[bytes, list[Any]]:
    """The header, and the pieces of the sections. Those that are optional come last."""
    initial = {
        f"state.{i}": x.reshape(-1).view(UINT8).data for i, x in program.assembly.initial_state.items()
    }
    sections = {name: [data] for name, data in {"code": program.code, **initial, **optional}.items()}
    sections = {"code": sections["code"], "constants": [x.data for x in program.constant_parts]} | sections
    places: dict[str, tuple[int, int]] = {}
    body: list[Any] = []
    end = 0
    for name, parts in sections.items():
        places[name] = align(end), sum(map(len, parts))
        body += [bytes(align(end) - end), *parts]
        end = sum(places[name])

    header = json.dumps(
        {**_describe(program), "sections": places}, separators=(",", ":"), default=to_json
    ).encode()
    return header.ljust(align(_PREAMBLE.size + len(header)) - _PREAMBLE.size), body


def _seals(program: Image, header: bytes, body: list[Any], needs_crc: bool = True) -> tuple[bytes, bytes]:
    """What comes before the header and after the body."""
    size, digest, checksum = sum(map(len, body)), b"", 0
    if size >= _DIGEST_FROM_BYTES:
        total = xxh3_128(header)
        for piece in body:
            total.update(piece)
        digest = total.digest()
    for piece in (header, *body, digest) if needs_crc or not digest else ():
        checksum = zlib.crc32(piece, checksum)
    size += _PREAMBLE.size + len(header) + len(digest)
    return _PREAMBLE.pack(MAGIC, _version(program), checksum, len(header), size), digest


def _version(program: Image) -> int:
    """The oldest whose readers get the program right."""
    return 2 if program.state or dims_in(program.assembly.signature) else 1


def _describe(program: Image) -> dict[str, Any]:
    assembly = program.assembly
    signature = assembly.signature and {
        side: [(spec.name, spec.shape, SHORT_NAMES[spec.dtype]) for spec in specs]
        for side, specs in (
            ("inputs", program.inputs),
            ("outputs", program.outputs),
            ("state", program.state),
        )
    }
    if signature and assembly.signature and assembly.signature.reported:
        signature["reported"] = list[Any](assembly.signature.reported)
    if signature and assembly.signature and assembly.signature.next_sizes:
        signature["next_sizes"] = list[Any](assembly.signature.next_sizes)
    return {
        "encoding": encoding.VERSION,
        "target": program.target.to_dict(),
        "signature": signature,
        "quantization": assembly.signature
        and {
            "inputs": assembly.signature.input_quantization,
            "outputs": assembly.signature.output_quantization,
        },
        "initial_state": {index: values.shape for index, values in assembly.initial_state.items()},
        "constant_parts": list(accumulate(map(len, program.constant_parts[:-1]))),
        "memory": assembly.memory._asdict(),
        "argument_count": assembly.argument_count,
        "kernels": {position: kernel._asdict() for position, kernel in assembly.kernels.items()},
        "functions": dict(assembly.functions),
        "is_trusted": assembly.is_trusted,
        "locations": dict(assembly.locations),
        "instructions": {opcode.code: opcode.definition.to_json() for opcode in program.own_opcodes},
    }


def _is_intact(data: Array, checksum: int) -> bool:
    digest = data[-_DIGEST_BYTES:].tobytes()
    return xxh3_128(data[:-_DIGEST_BYTES].data).digest() == digest or zlib.crc32(data.data) == checksum


def _read(data: Array, kind: type[_Image]) -> _Image:
    if not len(data) or not MAGIC.startswith(data[: len(MAGIC)].tobytes()):
        raise Error("not a .twx file" if len(data) else "the file is empty")
    if len(data) < _PREAMBLE.size:
        raise Error(f"the file is truncated: it has only {len(data)} bytes")
    _, version, checksum, header_size, size = _PREAMBLE.unpack_from(data.data)
    if version > VERSION:
        raise Error(
            f"its format version {version} is newer than this twc, which reads {VERSION}: upgrade twc"
        )
    if len(data) < size:
        raise Error(f"the file is truncated: it has {len(data)} of {size} bytes")
    if version == 0 or len(data) > size or not _is_intact(data[_PREAMBLE.size :], checksum):
        raise Error("the file is damaged or was altered: its checksum does not match")
    try:
        header = json.loads(data[_PREAMBLE.size :][:header_size].tobytes())
        if (_PREAMBLE.size + header_size) != align(_PREAMBLE.size + header_size):
            raise ValueError("its size")
        return _program(header, data[_PREAMBLE.size + header_size :], kind)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise Error(f"the file is damaged: its header is invalid ({error})") from None


def _program(header: dict[str, Any], body: Array, kind: type[_Image]) -> _Image:
    if header["encoding"] > encoding.VERSION:
        raise Error(
            f"its opcodes have encoding version {header['encoding']}, newer than this twc: upgrade twc"
        )
    sections = {name: body[start : start + size] for name, (start, size) in header["sections"].items()}
    definitions = header.get("instructions", {})
    own_opcodes = [opcode_of(Definition.from_json(fields), int(code)) for code, fields in definitions.items()]
    signature = header["signature"] and _signature(header["signature"], header.get("quantization", {}))
    initial_state = {
        int(index): sections.pop(f"state.{index}")
        .view(signature.state[int(index)].dtype)
        .reshape(shape)
        .copy()
        for index, shape in header.get("initial_state", {}).items()
    }
    constants, *further = np.split(sections.pop("constants"), header.get("constant_parts", []))
    assembly = Assembly(
        instructions=EncodedInstructions(sections.pop("code").tobytes(), own_opcodes),
        constants=constants,
        memory=_record(MemoryPlan, header["memory"]),
        signature=signature,
        argument_count=header["argument_count"],
        kernels={
            int(position): _record(KernelInfo, kernel) for position, kernel in header["kernels"].items()
        },
        functions={int(position): name for position, name in header["functions"].items()},
        locations={int(position): place for position, place in header["locations"].items()},
        is_trusted=header.get("is_trusted") is True,
        initial_state=initial_state,
        further_constants=further,
    )
    optional = {name: data.tobytes() for name, data in sections.items()}
    return kind(assembly, Target.from_dict(header["target"]), optional)


def _signature(sides: dict[str, Any], quantization: dict[str, Any]) -> Signature:
    inputs, outputs = (
        tuple(each and Quantization(*_frozen(each)) for each in quantization.get(side, ()))
        for side in ("inputs", "outputs")
    )
    state = _specs(sides.get("state", []))
    sizes = (_frozen(sides.get(key, [])) for key in ("reported", "next_sizes"))
    return Signature(_specs(sides["inputs"]), _specs(sides["outputs"]), inputs, outputs, state, *sizes)


def _specs(entries: list[Any]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, tuple(map(_frozen, shape)), BY_SHORT_NAME[dtype]) for name, shape, dtype in entries
    )


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    return kind(**{name: _frozen(value) for name, value in fields.items() if name in kind._fields})


def _frozen(value: Any) -> Any:
    if isinstance(value, dict) and "formula" in value:
        return from_json(value)
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
