"""The collections that commands make and write: a row for each patch, which every Milvus can hold.

A page's payload is in the dynamic keys of its first row.
"""

import json
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from pymilvus import DataType, MilvusClient

from magic_vdb.connector.conditions import Condition
from magic_vdb.connector.deriving import check
from magic_vdb.connector.page import Page, PageId
from magic_vdb.errors import PageError, SettingsError
from magic_vdb.formats.manifest import VectorField
from magic_vdb_milvus import expressions
from magic_vdb_milvus.search.filtering import PAGES_AT_ONCE, PageFilter
from magic_vdb_milvus.tables import indexes, schemas
from magic_vdb_milvus.tables.backend import Row
from magic_vdb_milvus.tables.layout import Layout
from magic_vdb_milvus.tables.store import Store

_LONGEST_ID = 512
_MOST_PAYLOAD_BYTES = 65_536


def schema(
    fields: Mapping[str, VectorField], ids: type[int] | type[str] | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """Arguments for `create_collection`, and the hook's options that go with them."""
    if len(fields) > 1:
        raise SettingsError(f"a new Milvus collection can hold one field of pages, got {sorted(fields)}")
    [(name, field)] = fields.items()
    # The user's own payload keys may well be "page_id" or "pk".
    primary, page_key, sequence = ("magic_row", "magic_page", "magic_patch") if ids else ("pk", "page_id", "seq_id")
    made = MilvusClient.create_schema(auto_id=True, enable_dynamic_field=True)
    made.add_field(primary, DataType.INT64, is_primary=True)
    if ids is str:
        made.add_field(page_key, DataType.VARCHAR, max_length=_LONGEST_ID)
    else:
        made.add_field(page_key, DataType.INT64)
    made.add_field(sequence, DataType.INT32)
    made.add_field(name, DataType.FLOAT_VECTOR, dim=field.dim)
    scanned = indexes.params({name: {"index_type": "FLAT", "metric_type": "IP" if field.metric == "dot" else "COSINE"}})
    return {"schema": made, "index_params": scanned}, {"page_key": page_key, "sequence": sequence}


def key(layout: Layout, given: int | str) -> PageId:
    column, digest = layout.table.columns.get(layout.key[0], {}), blake2b(ascii(given).encode(), digest_size=16)
    if column.get("type") == DataType.VARCHAR:
        fits = len(str(given).encode(errors="replace")) <= int(column["params"]["max_length"])
        return str(given) if fits and str(given).isprintable() else digest.hexdigest()
    return given if isinstance(given, int) and -(2**63) <= given < 2**63 else int.from_bytes(digest.digest()[:8]) >> 2


def rows(layout: Layout, pages: Sequence[Page]) -> list[Row]:
    """Whatever Milvus or the hook would refuse is refused here, before the pages' earlier rows are deleted."""
    sequence = layout.manifest.sequence
    is_ours = layout.holds_facets or (layout.table.auto_id and not schemas.left_out(layout.table, layout.manifest))
    if not (layout.manifest.page_key and is_ours):
        raise SettingsError(f"{layout.name!r} has a schema of your own, so write to it with a hooked client")
    for page in pages:
        check(page, layout.manifest, subject := f"page {page.id!r}")
        if taken := page.payload.keys() & {*layout.key, *layout.of_patches, *layout.manifest.fields}:
            raise PageError(subject, f"has the key {min(taken)!r}, which is a column of {layout.name!r}")
        if (size := len(json.dumps(page.payload, ensure_ascii=False).encode(errors="replace"))) > _MOST_PAYLOAD_BYTES:
            raise PageError(
                subject, f"has {size:,} bytes of text and metadata, and Milvus holds {_MOST_PAYLOAD_BYTES:,}"
            )
    return [
        {
            **({} if at else page.payload),
            **dict(zip(layout.key, page.id if isinstance(page.id, tuple) else [page.id], strict=True)),
            **({sequence: at} if sequence else {}),
            field: vector,
        }
        for page in pages
        for field, vectors in page.vectors.items()
        for at, vector in enumerate(vectors)
    ]


def expression(store: Store, condition: Condition) -> str:
    layout, column = store.originals, store.originals.key[0]
    least = '""' if layout.table.columns.get(column, {}).get("type") == DataType.VARCHAR else "0"
    return expressions.translated(
        condition, f"{column} >= {least} or {column} < {least}", is_lite=store.backend.is_lite
    )


def find(store: Store, condition: Condition) -> list[PageId]:
    passing = PageFilter(store, store.originals, expression(store, condition))
    ids = passing.possible()
    return [
        page for start in range(0, len(ids), PAGES_AT_ONCE) for page in passing.read(ids[start : start + PAGES_AT_ONCE])
    ]
