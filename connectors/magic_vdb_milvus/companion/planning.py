"""The manifest that a client's or a command's options come to on Milvus."""

import logging
from collections.abc import Mapping

from pymilvus import DataType

from magic_vdb.connector.options import HookOptions
from magic_vdb.errors import SettingsError
from magic_vdb_milvus import compat
from magic_vdb_milvus.table import Table, metric_of, split_path
from magic_vdb_milvus.tables import indexes, storage
from magic_vdb_milvus.tables.backend import Backend
from magic_vdb_milvus.tables.manifest import MilvusManifest, OwnOptions

log = logging.getLogger("magic_vdb")

_TUTORIAL_SEQUENCE = "seq_id"
_KEY_TYPES = DataType.VARCHAR, DataType.INT8, DataType.INT16, DataType.INT32, DataType.INT64


def plan(
    backend: Backend, table: Table, metrics: Mapping[str, str], options: HookOptions, *, dynamic_keys: bool = False
) -> MilvusManifest | None:
    """None if the collection is to pass through. With `dynamic_keys`, the schema need not declare the page key."""
    own, name, fields = OwnOptions(**options.own), table.name, table.fields(metrics)
    page_key = () if table.has_structs else own.page_key
    columns = {*table.scalars, *([*page_key, own.sequence] if dynamic_keys and table.dynamic else ())}
    if not (table.has_structs or (page_key and columns.issuperset(page_key))):
        if page_key and fields and not dynamic_keys:
            log.warning("%r is left uncompressed: its schema does not declare page_key=%s", name, list(page_key))
        return None

    if options.fields is not None:  # A struct's vectors, `patches[emb]`, may be named by the struct alone.
        paths = ([path for path in fields if split_path(path)[0] == given] or [given] for given in options.fields)
        options = options.model_copy(update={"fields": tuple(path for some in paths for path in some)})
    if page_key and len([path for path in fields if options.fields is None or path in options.fields]) > 1:
        raise SettingsError(
            f"{name!r} has several vector fields, {sorted(fields)}: name the one to compress with fields="
        )
    if (general := options.manifest(name, fields)) is None:
        return None

    if table.has_structs:
        compat.require_structs()
    for column in page_key:
        if column == table.primary or table.columns.get(column, {"type": DataType.INT64})["type"] not in _KEY_TYPES:
            raise SettingsError(f"page_key must name integer or VARCHAR columns that rows share, got {column!r}")
    if needed := set(page_key) & set(own.skip_payload):
        raise SettingsError(f"skip_payload cannot leave out {sorted(needed)}, which names the page")
    if page_key and own.sequence and own.sequence not in columns:
        raise SettingsError(f"{name!r} has no column {own.sequence!r} to order a page's rows by")
    usual = _TUTORIAL_SEQUENCE if _TUTORIAL_SEQUENCE in columns.difference(page_key) else None
    manifest = MilvusManifest(
        **dict(general),
        page_key=page_key,
        sequence=(own.sequence or usual) if page_key else None,
        skip_payload=own.skip_payload if options.keep_originals else (),
    )
    return storage.settled(backend, manifest, sum(name not in table.scalars for name, _ in table.leaves()))


def metrics_of(backend: Backend, name: str) -> dict[str, str]:
    """Of a collection that is about to be read. Only its indexes say what they are."""
    ensure_loaded(backend, name)
    return {path: metric_of(index) for path, index in indexes.read(backend, name).items()}


def ensure_loaded(backend: Backend, name: str) -> None:
    if backend.is_loaded(name):
        return
    if backend.is_lite:  # Lite opens every collection unloaded, and no operator is there to load it.
        backend.load_collection(name)
    elif backend.get_load_state(name)["state"].name == "NotLoad":
        raise SettingsError(f"{name!r} is not loaded, and Milvus reads only loaded collections: load it")
    else:
        raise TimeoutError(f"{name!r} is still being loaded, as after a restart of the server")  # Commands try again.
