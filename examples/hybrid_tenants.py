"""Dense, sparse and multivector fields on one point, under a tenant filter. Only the import line is ours.

Give it a server's URL, or it runs in memory.
"""

import re
import sys
import zlib
from collections import Counter
from pydoc_data.topics import topics

from magic_vdb.encoders import load_encoder
from magic_vdb_qdrant import QdrantClient, models  # was: from qdrant_client import ...

encoder = load_encoder("colbert-ir/colbertv2.0")
texts = [" ".join(text.split()[:30]) for text in topics.values()]  # Python's own manual.


def sparse(text):
    counts = Counter(zlib.crc32(word.encode()) for word in re.findall(r"\w+", text.lower()))
    return models.SparseVector(indices=list(counts), values=list(counts.values()))


def dense(rows):
    """A stand-in for your dense model."""
    return rows.mean(0).tolist()


# So few pages would be searched exactly. `rerank=10` makes the facets cut them, as they would in a large collection.
client = QdrantClient(sys.argv[1] if sys.argv[1:] else ":memory:", rerank=10)
max_sim = models.MultiVectorConfig(comparator="max_sim")
client.create_collection(
    "manual",
    vectors_config={
        "dense": models.VectorParams(size=128, distance="Cosine"),
        "colbert": models.VectorParams(size=128, distance="Cosine", multivector_config=max_sim),
    },
    sparse_vectors_config={"words": models.SparseVectorParams(modifier="idf")},
)
client.create_payload_index("manual", "tenant", models.KeywordIndexParams(type="keyword", is_tenant=True))
points = [
    models.PointStruct(
        id=at,
        vector={"dense": dense(rows), "words": sparse(text), "colbert": rows.tolist()},
        payload={"tenant": ("acme", "globex")[at % 2], "text": text},
    )
    for at, (text, rows) in enumerate(zip(texts, encoder.encode_pages(texts), strict=True))
]
client.upsert("manual", points)

question = "how do I leave a loop early?"
[tokens] = encoder.encode_queries([question])
acme = models.Filter(must=[models.FieldCondition(key="tenant", match=models.MatchValue(value="acme"))])


def first_stages(limit):
    return [
        models.Prefetch(query=dense(tokens), using="dense", filter=acme, limit=limit),
        models.Prefetch(query=sparse(question), using="words", filter=acme, limit=limit),
    ]


def show(title, **request):
    before = Counter(client.counters.paths)
    hits = client.query_points("manual", query_filter=acme, limit=3, **request).points
    [path] = Counter(client.counters.paths) - before
    print(f"{title}: {path}, tenants {sorted({hit.payload['tenant'] for hit in hits})}")


# We help: ColBERT finds its own candidates, which would otherwise take a scan of the tenant's originals.
late = models.Prefetch(query=tokens.tolist(), using="colbert", filter=acme, limit=5)
show("fusion of all three", prefetch=[*first_stages(5), late], query=models.FusionQuery(fusion="rrf"))

# We help: the facets cut a long list of candidates before their originals are read.
show("rescoring many", prefetch=first_stages(40), query=tokens.tolist(), using="colbert")

# We do not: a short list is as quick to rescore as to cut.
show("rescoring a few", prefetch=first_stages(5), query=tokens.tolist(), using="colbert")
