"""Keep calibration files in `<name>__calibration`, as points without vectors.

Collection metadata would carry their megabytes through consensus, and in every reply that describes the collection.
"""

import base64
from uuid import UUID, uuid5

from qdrant_client import models

from magic_vdb import Calibration
from magic_vdb.store import CALIBRATION_KEY, calibration_name
from magic_vdb_qdrant.backend import Backend

_PART_BYTES = 8 * 2**20


def write(backend: Backend, collection: str, calibration: Calibration, replication_factor: int | None) -> None:
    name, data = calibration_name(collection), calibration.to_bytes()
    if not backend.collection_exists(name):
        backend.create_collection(
            name, vectors_config={}, replication_factor=replication_factor, metadata={CALIBRATION_KEY: collection}
        )
    starts = range(0, len(data), _PART_BYTES)
    for part, start in enumerate(starts):
        payload = {"parts": len(starts), "data": base64.b64encode(data[start : start + _PART_BYTES]).decode()}
        point = models.PointStruct(id=_part_id(calibration.fingerprint, part), vector={}, payload=payload)
        backend.upsert(name, [point], wait=True)


def read(backend: Backend, collection: str, fingerprint: str) -> bytes | None:
    name = calibration_name(collection)
    parts: list[bytes] = []
    while backend.collection_exists(name) and (found := backend.retrieve(name, [_part_id(fingerprint, len(parts))])):
        parts.append(base64.b64decode(found[0].payload["data"]))
        if len(parts) == found[0].payload["parts"]:
            return b"".join(parts)
    return None


def _part_id(fingerprint: str, part: int) -> str:
    return str(uuid5(UUID(fingerprint), str(part)))
