"""Keep calibration files in `<name>__calibration`, as base64 in rows. Milvus insists on a vector beside it."""

import base64

from pymilvus import DataType, MilvusClient

from magic_vdb import Calibration
from magic_vdb.store import CALIBRATION_KEY, calibration_name
from magic_vdb_milvus import indexes
from magic_vdb_milvus.backend import Backend
from magic_vdb_milvus.expressions import literal

_PART_BYTES = 48_000
"""As base64, it fits a VARCHAR."""


def create_bare(backend: Backend, name: str, key: str, text: str) -> None:
    schema = MilvusClient.create_schema()
    schema.add_field("part", DataType.VARCHAR, is_primary=True, max_length=64)
    schema.add_field("parts", DataType.INT32)
    schema.add_field("data", DataType.VARCHAR, max_length=65_535)
    schema.add_field("unused", DataType.FLOAT_VECTOR, dim=2)
    backend.create_collection(name, schema=schema, properties={key: text})


def write(backend: Backend, collection: str, calibration: Calibration) -> None:
    name, data = calibration_name(collection), calibration.to_bytes()
    if not backend.has_collection(name):
        create_bare(backend, name, CALIBRATION_KEY, collection)
    parts = [base64.b64encode(data[start : start + _PART_BYTES]).decode() for start in range(0, len(data), _PART_BYTES)]
    rows = (
        {"part": f"{calibration.fingerprint}:{at:05}", "parts": len(parts), "data": part, "unused": [1.0, 0.0]}
        for at, part in enumerate(parts)
    )
    backend.replace(name, rows)
    if not backend.list_indexes(name):
        indexes.create(backend, name, "unused", {"index_type": "FLAT", "metric_type": "IP"})


def read(backend: Backend, collection: str, fingerprint: str) -> bytes | None:
    name = calibration_name(collection)
    if not backend.has_collection(name):
        return None
    backend.load(name)
    within = f"part > {literal(fingerprint + ':')} and part < {literal(fingerprint + ';')}"
    rows = sorted(backend.query(name, within, ["parts", "data"], consistency_level="Strong"), key=lambda r: r["part"])
    whole = rows and len(rows) == rows[0]["parts"]
    return b"".join(base64.b64decode(row["data"]) for row in rows) if whole else None
