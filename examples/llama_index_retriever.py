"""A LlamaIndex index with ColBERT, for one tenant. Any database will do, such as "qdrant:http://localhost:6333"."""

import asyncio

from llama_index.core import Document
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from magic_vdb.integrations.llama_index import MagicVectorStore

store = MagicVectorStore("milvus:./notes.db", "notes", "colbert-ir/colbertv2.0")
index = store.as_index()
index.insert(Document(text="Net debt fell to 2.1 billion in 2024.", metadata={"tenant": "acme"}, id_="acme-1"))
index.insert(Document(text="The canteen now opens at eight.", metadata={"tenant": "acme"}, id_="acme-2"))
index.insert(Document(text="Borrowings rose sharply last year.", metadata={"tenant": "globex"}, id_="globex-1"))

only_acme = MetadataFilters(filters=[MetadataFilter(key="tenant", value="acme")])
retriever = index.as_retriever(similarity_top_k=1, filters=only_acme)
print(retriever.retrieve("how much do we owe?")[0].text)

index.delete_ref_doc("acme-1")
print(asyncio.run(retriever.aretrieve("how much do we owe?"))[0].text)
store.close()
