"""What is written once for every database: the manifest, the dual write and the choice of candidates."""

from magic_vdb.store.catalog import Catalog
from magic_vdb.store.collection import Collection
from magic_vdb.store.counters import Counters
from magic_vdb.store.database import Database, open_database
from magic_vdb.store.description import CALIBRATION_KEY, JOB_KEY, MANIFEST_KEY, Description
from magic_vdb.store.manifest import Manifest, VectorField, calibration_name, facets_name
from magic_vdb.store.options import HookOptions
from magic_vdb.store.protocol import Page, PageHit, PageId, Side, Span, Store
from magic_vdb.store.server import Server
from magic_vdb.store.stamp import STAMP_KEY

__all__ = [
    "CALIBRATION_KEY",
    "JOB_KEY",
    "MANIFEST_KEY",
    "STAMP_KEY",
    "Catalog",
    "Collection",
    "Counters",
    "Database",
    "Description",
    "HookOptions",
    "Manifest",
    "Page",
    "PageHit",
    "PageId",
    "Server",
    "Side",
    "Span",
    "Store",
    "VectorField",
    "calibration_name",
    "facets_name",
    "open_database",
]
