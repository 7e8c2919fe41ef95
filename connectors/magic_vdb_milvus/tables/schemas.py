"""The schemas that we make: for a collection of facets, and from the user's own."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

from pymilvus import CollectionSchema, DataType

from magic_vdb.formats.stamp import STAMP_KEY
from magic_vdb.hints import HINTS_KEY
from magic_vdb_milvus import compat
from magic_vdb_milvus.table import MAX_CAPACITY, Column, Table, split_path, struct_column
from magic_vdb_milvus.tables.manifest import MilvusManifest

Kind: TypeAlias = Literal["packed", "struct", "rows"]
"""How vectors lie in a collection: as text in a page's row, as a struct array in that row, or each in a row."""

MAX_TEXT = 65_535

_FACET_MEMBER = "emb"
"""The vector in a struct of facets whose originals have a row for each patch."""
_KEY_LENGTH = 64


def facet_path(field: str, kind: Kind) -> str:
    """Where a collection of this kind keeps a field's facets."""
    column, member = split_path(field)
    if kind == "struct":
        return field if member else f"{field}[{_FACET_MEMBER}]"
    return f"{column}__{member}" if member else field


def summary_column(field: str) -> str:
    return f"{facet_path(field, 'packed')}__summary"


def kind_of(table: Table, manifest: MilvusManifest) -> Kind:
    field = manifest.first_field
    return "struct" if facet_path(field, "struct") in table.vectors else "rows" if field in table.vectors else "packed"


def copied(table: Table, manifest: MilvusManifest) -> list[str]:
    """The user's columns that each page's facets carry along, besides its key and the order of its rows."""
    left_out = table.primary, manifest.sequence, STAMP_KEY, HINTS_KEY, *manifest.skip_payload
    return [name for name in table.scalars if name not in left_out]


def left_out(table: Table, manifest: MilvusManifest) -> list[str]:
    """What it holds besides scalars and the compressed vectors, and so has no place beside facets."""
    return [path for path, _ in table.leaves() if path not in table.scalars and path not in manifest.fields]


def for_facets(table: Table, manifest: MilvusManifest, kind: Kind) -> CollectionSchema:
    """It has the user's own names, so that their filters work on it and it can take the originals' place."""
    # Never an auto id, with which an upsert would issue a new key.
    key = {**table.columns[table.primary], "auto_id": False}
    if manifest.page_key:
        key = {**_text(table.primary, _KEY_LENGTH), "is_primary": True}
    names = [*copied(table, manifest), *[manifest.sequence] * (kind == "rows")]
    columns = [key, *(table.columns[name] for name in names if name in table.columns), _text(STAMP_KEY, MAX_TEXT)]

    members: dict[str, list[Column]] = {}
    for field in manifest.fields:
        name, member = split_path(facet_path(field, kind))
        if kind == "packed":
            params = {"max_length": MAX_TEXT, "max_capacity": MAX_CAPACITY, "mmap_enabled": True}
            columns.append({"name": name, "type": DataType.ARRAY, "element_type": DataType.VARCHAR, "params": params})
        else:
            vector = {"name": member or name, **_facet_type(manifest, field, {})}
            (members.setdefault(name, []) if member else columns).append(vector)
    columns += [struct_column(name, vectors, MAX_CAPACITY, {}) for name, vectors in members.items()]
    columns += _summaries(manifest)
    return compat.schema({"enable_dynamic_field": table.dynamic}, columns)


def mapped(table: Table, manifest: MilvusManifest) -> CollectionSchema:
    """Only candidates are read from the originals, so they are memory-mapped unless the user has said."""
    return _changed(table, manifest, lambda column: {**column, "params": {"mmap_enabled": True, **column["params"]}})


def in_place(table: Table, manifest: MilvusManifest) -> CollectionSchema:
    """For facets in the user's own structs."""

    def change(struct: Column) -> Column:
        members = [
            {**member, **_facet_type(manifest, f"{struct['name']}[{member['name']}]", member["params"])}
            for member in struct["struct_fields"]
        ]
        return {**struct, "struct_fields": members}

    return _changed(table, manifest, change, *_summaries(manifest))


def _changed(
    table: Table, manifest: MilvusManifest, change: Callable[[Column], Column], *more: Column
) -> CollectionSchema:
    chosen = {split_path(path)[0] for path in manifest.fields}
    columns = [change(column) if name in chosen else column for name, column in table.columns.items()]
    return compat.schema(table.described, [*columns, *more])


def _summaries(manifest: MilvusManifest) -> list[Column]:
    return [
        {"name": summary_column(field), "type": DataType.FLOAT_VECTOR, "params": {"dim": manifest.summary_size(field)}}
        for field in (manifest.fields if manifest.summary else ())
    ]


def _facet_type(manifest: MilvusManifest, field: str, params: Mapping[str, Any]) -> Column:
    kind = DataType.FLOAT16_VECTOR if manifest.storage.precision == "float16" else DataType.FLOAT_VECTOR
    return {"type": kind, "params": {**params, "dim": manifest.width(field)}}


def _text(name: str, length: int) -> Column:
    return {"name": name, "type": DataType.VARCHAR, "params": {"max_length": length}}
