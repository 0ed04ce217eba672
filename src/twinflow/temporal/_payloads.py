"""What crosses the server: JSON documents, in which a user's value is sealed as the `bytes` of its own JSON.

A large value stands in a document as a reference to a blobs, so that it is written once however often it is used.
"""

import hashlib
import re
import zlib
from random import Random
from typing import Any

import orjson
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import DataConverter, SerializationContext

from twinflow._core.wire import Json
from twinflow.checkpoints import CheckpointEncodingError, Codec
from twinflow.temporal._errors import PayloadError

MAX_PAYLOAD = 2_000_000
MAX_ENCODED = 2_090_000
"""The server refuses 2 MiB, which it counts after a payload codec. The rest is room for the envelope."""
MAX_INLINE = 16_384
LOAN_CHUNK = 1_000_000
"""How much of a shelved value one query returns."""

_COMPRESS_FROM = 262_144
_MEASURE_FROM = 100_000
"""No codec makes a smaller payload too large, so it is spared a second encoding."""
_PLAIN, _COMPRESSED = b"json/plain", b"json/zlib"
# The codec keeps `$type` out of users' dicts, and JSON escapes the quotes in their strings, so no value holds this.
_REFERENCE = re.compile(rb'\{"\$type":"\$shelved","value":"([0-9a-f]{32})"\}')


class Blobs:
    """Large values by digest. As a codec for `Wire`, it leaves every value sealed."""

    def __init__(self, values: dict[str, bytes] | None = None) -> None:
        self.values = {} if values is None else values
        self._digests: dict[bytes, str] = {}

    def put(self, text: bytes, max_inline: int = MAX_INLINE) -> Any:
        if len(text) <= max_inline:
            return orjson.Fragment(text)
        digest = self._digests.get(text)
        if digest is None:
            digest = self._digests[text] = hashlib.sha256(text).hexdigest()[:32]
            self.values[digest] = text
        return {"$type": "$shelved", "value": digest}

    def write(self, document: Any) -> bytes:
        return orjson.dumps(document, default=self.put)

    def open(self, data: Any) -> Any:
        """The JSON data that a part of a document holds or refers to."""
        return orjson.loads(self.values[data["value"]]) if _is_reference(data) else data

    def encode(self, value: Any, where: str = "", /) -> Any:
        return value

    def decode(self, data: Any, where: str = "", /) -> bytes:
        return self.values[data["value"]] if _is_reference(data) else orjson.dumps(data)

    def encode_type(self, annotation: Any, /) -> Any:
        return annotation

    decode_type = encode_type


class ValueCodec:
    """A codec for `Wire` where the users' classes are: it seals values, and opens those of one document."""

    def __init__(self, codec: Codec, blobs: Blobs) -> None:
        self.plain = codec
        self.blobs = blobs
        self.encode_type, self.decode_type = codec.encode_type, codec.decode_type

    def encode(self, value: Any, where: str = "value", /) -> bytes:
        try:
            return orjson.dumps(self.plain.encode(value, where))
        except CheckpointEncodingError as error:
            raise PayloadError(f"Temporal carries values as checkpoints do. {error}") from error.__cause__

    def decode(self, data: Any, where: str = "value", /) -> Any:
        return self.plain.decode(self.blobs.open(data), where)


def _is_reference(data: Any) -> bool:
    return type(data) is dict and data.get("$type") == "$shelved"


def references_in(text: bytes) -> list[str]:
    return [digest.decode() for digest in _REFERENCE.findall(text)]


def pack(document: Json, blobs: Blobs | None = None, *, compress: bool = True) -> RawValue:
    """The document with its large values, which are also added to `blobs`."""
    blobs = Blobs() if blobs is None else blobs
    body = orjson.Fragment(blobs.write(document))
    data = orjson.dumps({"body": body, "values": {key: orjson.Fragment(text) for key, text in blobs.values.items()}})
    if compress and len(data) > _COMPRESS_FROM:
        return RawValue(Payload(metadata={"encoding": _COMPRESSED}, data=zlib.compress(data, 1)))
    return RawValue(Payload(metadata={"encoding": _PLAIN}, data=data))


def unpack(packed: RawValue) -> tuple[Json, Blobs]:
    payload = packed.payload
    whole = orjson.loads(zlib.decompress(payload.data) if payload.metadata["encoding"] == _COMPRESSED else payload.data)
    return whole["body"], Blobs({key: orjson.dumps(data) for key, data in whole["values"].items()})


def size_of(packed: RawValue) -> int:
    return len(packed.payload.data)


def refuse_if_large(size: int, what: str, limit: int = MAX_PAYLOAD) -> None:
    if size > limit:
        raise PayloadError(
            f"{what} takes {size:,} bytes, and the limit on Temporal is {limit:,}. "
            "Keep large data in a store of your own, and pass its key."
        )


async def refuse_if_large_encoded(
    packed: RawValue, what: str, converter: DataConverter, context: SerializationContext
) -> None:
    refuse_if_large(size_of(packed), what)
    if size_of(packed) >= _MEASURE_FROM:
        size = await _encoded_size(packed.payload, converter, context)
        refuse_if_large(size, f"{what}, after the payload codec,", MAX_ENCODED)


async def measure_room(converter: DataConverter, context: SerializationContext) -> int:
    """How many compressed bytes fit in a payload. Workflow code cannot call a codec, so it is told this instead."""
    if converter.payload_codec is None:
        return MAX_PAYLOAD
    probe = Payload(metadata={"encoding": _COMPRESSED}, data=Random(0).randbytes(_MEASURE_FROM))
    return min(MAX_PAYLOAD, MAX_ENCODED * _MEASURE_FROM // await _encoded_size(probe, converter, context))


async def _encoded_size(payload: Payload, converter: DataConverter, context: SerializationContext) -> int:
    codec, copy = converter.with_context(context).payload_codec, Payload()
    copy.CopyFrom(payload)  # A codec may change what it is given.
    return sum(each.ByteSize() for each in ([copy] if codec is None else await codec.encode([copy])))
