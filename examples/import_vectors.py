"""Pages that were encoded elsewhere: from a parquet file into a compressed collection, and searched there."""

import subprocess
import sys

import pyarrow
import pyarrow.parquet

from magic_vdb import TextStore
from magic_vdb.encoders import load_encoder

PAGES = {
    "zoo-1": ("Camels store fat in their humps.", 2023),
    "zoo-2": ("Penguins huddle to survive the Antarctic winter.", 2024),
    "bakery-1": ("Sourdough needs a lively starter.", 2024),
}

# What you have already: a row for each page, with its id, its vectors and any metadata.
encoder = load_encoder("colbert-ir/colbertv2.0")
texts, years = zip(*PAGES.values(), strict=True)
vectors = [page.tolist() for page in encoder.encode_pages(texts)]
table = pyarrow.table({"id": list(PAGES), "embedding": vectors, "text": texts, "year": years})
pyarrow.parquet.write_table(table, "pages.parquet")

command = ["import", "pages.parquet", "--db", "qdrant-edge:./store", "--collection", "pages"]
subprocess.run([sys.executable, "-m", "magic_vdb", *command], check=True)

with TextStore("qdrant-edge:./store", "pages", encoder) as store:
    [best] = store.search("birds in the cold", limit=1, filter={"year": 2024})
    print(best.id, best.text)
