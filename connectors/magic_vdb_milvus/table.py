"""A Milvus schema, and the one that its facets get."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

from pymilvus import CollectionSchema, DataType

from magic_vdb import PageError
from magic_vdb.hints import HINTS_KEY
from magic_vdb.store import STAMP_KEY, Description, Manifest, VectorField

Column: TypeAlias = Mapping[str, Any]

FACET_MEMBER = "emb"
"""The vector in a struct of facets whose source has a row for each patch."""
MAX_CAPACITY = 4096
FLOAT_VECTORS = DataType.FLOAT_VECTOR, DataType.FLOAT16_VECTOR, DataType.BFLOAT16_VECTOR

_METRICS = {"ip": "dot", "max_sim": "cosine"}
_KEY_LENGTH = 64
_STAMP_LENGTH = 8192


@dataclass(frozen=True)
class Table:
    described: Mapping[str, Any]
    """As `describe_collection` gives it."""

    @classmethod
    def planned(cls, schema: CollectionSchema) -> Self:
        given = schema.to_dict()
        structs = [
            _struct(struct["name"], struct["fields"], struct.get("max_capacity"), struct.get("params", {}))
            | {"nullable": struct.get("nullable", False)}
            for struct in given.pop("struct_fields", ())
        ]
        return cls(given | {"fields": [*given["fields"], *structs]})

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {column["name"]: column for column in self.described["fields"] if not column.get("is_dynamic")}

    @cached_property
    def primary(self) -> str:
        return next((name for name, column in self.columns.items() if column.get("is_primary")), "")

    @cached_property
    def scalars(self) -> list[str]:
        """The columns that a writer gives, and that are no vectors or structs."""
        return [
            name
            for name, column in self.columns.items()
            if not (_is_vector(column) or "struct_fields" in column or column.get("is_function_output"))
        ]

    @cached_property
    def vectors(self) -> dict[str, Column]:
        """Float vectors by their path: `vector`, or `patches[emb]` inside a struct."""
        return {path: column for path, column in self.leaves() if column["type"] in FLOAT_VECTORS}

    @property
    def dynamic(self) -> bool:
        return bool(self.described.get("enable_dynamic_field"))

    @property
    def auto_id(self) -> bool:
        return bool(self.columns[self.primary].get("auto_id"))

    @property
    def has_partition_key(self) -> bool:
        return any(column.get("is_partition_key") for column in self.columns.values())

    def default(self, name: str) -> Any:
        held = self.columns.get(name, {}).get("default_value")
        return held and getattr(held, held.WhichOneof("data"))

    def keys(self, given: Iterable[Any]) -> list[int | str]:
        """Primary keys, of the column's type. As in the stock client, "3" and 3 are the same key."""
        if self.columns[self.primary]["type"] == DataType.VARCHAR:
            return list(map(str, given))
        try:
            return [int(str(key)) for key in given]
        except ValueError as error:
            raise PageError("an id", f"is not an integer, as {self.primary!r} needs: {error}") from None

    def leaves(self) -> Iterator[tuple[str, Column]]:
        for name, column in self.columns.items():
            if "struct_fields" in column:
                yield from ((f"{name}[{member['name']}]", member) for member in column["struct_fields"])
            else:
                yield name, column

    def description(self, name: str, metrics: Mapping[str, str]) -> Description:
        fields = {
            path: VectorField(dim=column["params"]["dim"], metric=metrics.get(path, ""))
            for path, column in self.vectors.items()
        }
        in_structs = {path: field for path, field in fields.items() if "[" in path}
        plain = {path: field for path, field in fields.items() if path not in in_structs}
        return Description(
            name, self.described.get("properties", {}), self, in_structs, plain, frozenset(self.scalars), self.dynamic
        )

    def left_out(self, manifest: Manifest) -> list[str]:
        """What it holds besides scalars and the compressed vectors, and so has no place beside facets."""
        return [path for path, _ in self.leaves() if path not in self.scalars and path not in manifest.fields]

    def mapped(self, manifest: Manifest) -> CollectionSchema:
        """Only candidates are read from the originals, so they are memory-mapped unless the user has said."""
        return self._with(manifest, lambda column: {**column, "params": {"mmap_enabled": True, **column["params"]}})

    def in_place(self, manifest: Manifest) -> CollectionSchema:
        """For facets in the user's own structs."""

        def changed(struct: Column) -> Column:
            members = [
                {**member, **_facet_type(manifest, f"{struct['name']}[{member['name']}]", member["params"])}
                for member in struct["struct_fields"]
            ]
            return {**struct, "struct_fields": members}

        return self._with(manifest, changed)

    def for_facets(self, manifest: Manifest) -> CollectionSchema:
        """The user's own names, so that their filters work on it and it can take the originals' place."""
        columns = [self._facet_key(manifest)]
        for name in self.scalars:
            orders_patches = name == manifest.sequence and manifest.layout == "multivector"
            if name not in (self.primary, STAMP_KEY, HINTS_KEY, *manifest.skip_payload) and not orders_patches:
                columns.append(self.columns[name])
        columns.append({"name": STAMP_KEY, "type": DataType.VARCHAR, "params": {"max_length": _STAMP_LENGTH}})

        members: dict[str, list[Column]] = {}
        for path in manifest.fields:
            name, member = split_path(facet_path(path, manifest))
            vector = {"name": member or name, **_facet_type(manifest, path, {})}
            (members.setdefault(name, []) if member else columns).append(vector)
        columns += [_struct(name, vectors, MAX_CAPACITY, {}) for name, vectors in members.items()]
        return CollectionSchema.construct_from_dict({"fields": columns, "enable_dynamic_field": self.dynamic})

    def _facet_key(self, manifest: Manifest) -> Column:
        """Never an auto id, with which an upsert would issue a new key."""
        if not manifest.page_key:
            return {**self.columns[self.primary], "auto_id": False}
        return {
            "name": self.primary,
            "type": DataType.VARCHAR,
            "is_primary": True,
            "params": {"max_length": _KEY_LENGTH},
        }

    def _with(self, manifest: Manifest, change: Any) -> CollectionSchema:
        chosen = {split_path(path)[0] for path in manifest.fields}
        columns = [change(column) if name in chosen else column for name, column in self.columns.items()]
        return CollectionSchema.construct_from_dict({**self.described, "fields": columns})


def split_path(path: str) -> tuple[str, str]:
    """The column, and the struct's member or ""."""
    column, _, member = path.partition("[")
    return column, member.removesuffix("]")


def facet_path(field: str, manifest: Manifest) -> str:
    return f"{field}[{FACET_MEMBER}]" if manifest.page_key and manifest.layout == "multivector" else field


def metric_of(index: Mapping[str, Any]) -> str:
    """What an index declares, in the manifest's words. Milvus takes cosine when it is not told."""
    name = str(index.get("metric_type") or "cosine").lower().removeprefix("max_sim_")
    return _METRICS.get(name, name)


def _facet_type(manifest: Manifest, field: str, params: Mapping[str, Any]) -> Column:
    kind = DataType.FLOAT16_VECTOR if manifest.storage.precision == "float16" else DataType.FLOAT_VECTOR
    return {"type": kind, "params": {**params, "dim": manifest.width(field)}}


def _struct(name: str, members: list[Column], capacity: int | None, params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "name": name,
        "type": DataType.ARRAY,
        "element_type": DataType.STRUCT,
        "struct_fields": members,
        "params": {**params, "max_capacity": capacity},
    }


def _is_vector(column: Column) -> bool:
    return str(DataType(column["type"]).name).endswith("_VECTOR")
