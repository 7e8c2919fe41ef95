"""A LangChain retriever with ColBERT, for one tenant. Any database will do, such as "milvus:./pages.db"."""

import asyncio

from langchain_core.documents import Document

from magic_vdb.integrations.langchain import MagicVectorStore

store = MagicVectorStore("qdrant-edge:./store", "notes", "colbert-ir/colbertv2.0")
store.add_documents(
    [
        Document("Net debt fell to 2.1 billion in 2024.", metadata={"tenant": "acme"}, id="acme-1"),
        Document("The canteen now opens at eight.", metadata={"tenant": "acme"}, id="acme-2"),
        Document("Borrowings rose sharply last year.", metadata={"tenant": "globex"}, id="globex-1"),
    ]
)

retriever = store.as_retriever(search_kwargs={"k": 1, "filter": {"tenant": "acme"}})
print(retriever.invoke("how much do we owe?")[0].page_content)

store.delete(["acme-1"])
print(asyncio.run(retriever.ainvoke("how much do we owe?"))[0].page_content)
store.close()
