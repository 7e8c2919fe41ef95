"""What is written once for every database: the manifest, the dual write and the choice of candidates."""

from magic_vdb.store.collection import Collection
from magic_vdb.store.database import Database, open_database
from magic_vdb.store.manifest import Manifest, VectorField, calibration_name, facets_name
from magic_vdb.store.options import HookOptions
from magic_vdb.store.protocol import Page, PageId, Side, Store
from magic_vdb.store.stamp import STAMP_KEY

__all__ = [
    "STAMP_KEY",
    "Collection",
    "Database",
    "HookOptions",
    "Manifest",
    "Page",
    "PageId",
    "Side",
    "Store",
    "VectorField",
    "calibration_name",
    "facets_name",
    "open_database",
]
