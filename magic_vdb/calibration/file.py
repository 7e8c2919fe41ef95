"""The calibration file: safetensors, with a JSON header under the metadata key "magic_vdb"."""

import hashlib
import json
import zlib
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from magic_vdb.calibration import signatures
from magic_vdb.compression.method import QueryTokens
from magic_vdb.errors import CalibrationError
from magic_vdb.pages import Matrix

VERSION = 2
"""Version 1 has no `partners`."""
_KEY = "magic_vdb"
_USED = "query_signatures"
"""A file may lack it."""


class Header(BaseModel):
    version: int = VERSION
    model: str | None
    dim: int
    method: Literal["fit", "magic", "ward"]
    scores: dict[str, float]
    fingerprint: str
    signatures_crc: int = 0


def fingerprint(tokens: QueryTokens, model: str | None) -> str:
    present = [rows for rows in tokens if len(rows)]
    digest = hashlib.sha256(json.dumps([model, *(rows.shape for rows in present)]).encode())
    for rows in present:
        digest.update(rows.tobytes())
    return digest.hexdigest()[:32]


def encode(header: Header, tokens: QueryTokens, used: Matrix) -> bytes:
    header = header.model_copy(update={"signatures_crc": zlib.crc32(used.tobytes())})
    return safetensors.numpy.save(tokens._asdict() | {_USED: used}, {_KEY: header.model_dump_json()})


def decode(data: bytes, source: str) -> tuple[Header, QueryTokens, Matrix]:
    """`source` names the data in errors."""
    try:
        tensors = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise CalibrationError(f"{source} is truncated, or is not a safetensors file ({error})") from error
    # safetensors gives metadata only for files on disk, and this may have come from a database.
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
    if _KEY not in metadata:
        raise CalibrationError(f"{source} is a safetensors file, but not a magic-vdb calibration")
    try:
        fields = json.loads(metadata[_KEY])
        if fields["version"] > VERSION:
            raise CalibrationError(
                f"{source} has format version {fields['version']}, and this release reads up to {VERSION}: "
                "upgrade magic-vdb"
            )
        header = Header.model_validate(fields)
        tensors = {_USED: {"data": b""}, "partners": {"data": b""}} | tensors
        tokens = QueryTokens._make(
            np.frombuffer(tensors[name]["data"], "<f4").reshape(-1, header.dim) for name in QueryTokens._fields
        )
        used = np.frombuffer(tensors[_USED]["data"], "<f4").reshape(-1, signatures.SIZE)
    except CalibrationError:
        raise
    except (ValidationError, ValueError, KeyError, TypeError) as error:
        raise CalibrationError(f"{source} is damaged: its header or tensors cannot be read ({error!r})") from error
    if fingerprint(tokens, header.model) != header.fingerprint or zlib.crc32(used.tobytes()) != header.signatures_crc:
        raise CalibrationError(f"{source} is damaged: its content does not match its fingerprint")
    return header, tokens, used
