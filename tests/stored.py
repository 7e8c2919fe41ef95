from magic_vdb.connector.database import open_database
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Page
from magic_vdb.connector.sampling import as_collection
from magic_vdb.formats.manifest import VectorField


def store(address, name, field, pages, payload=None):
    """An uncompressed collection of these pages, at KIND:LOCATION."""
    database = open_database(address, create=True)
    database.create(name, {field: VectorField(dim=pages[0].shape[1], metric="cosine")}, {}, None)
    collection = as_collection(database, name, HookOptions(own={"page_key": "page_id"} if "milvus:" in address else {}))
    database.write(collection, [Page(key, {field: page}, payload or {}) for key, page in enumerate(pages)])
    database.close()
