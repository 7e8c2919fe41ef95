"""A LlamaIndex vector store whose nodes are searched by late interaction."""

import asyncio
from collections.abc import Sequence
from typing import Any

from pydantic import PrivateAttr

from magic_vdb.documents.store import Text, TextStore
from magic_vdb.encoders import Encoder
from magic_vdb.errors import SettingsError, needs_extra

with needs_extra("llama-index"):
    from llama_index.core import MockEmbedding, VectorStoreIndex
    from llama_index.core.schema import BaseNode, TextNode
    from llama_index.core.vector_stores import types
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

_OPERATORS = {"==": "$eq", "!=": "$ne", ">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte", "contains": "$eq"}
_OPERATORS |= {"in": "$in", "nin": "$nin", "any": "$in", "all": "$all"}
_JOINTS = {"and": "$and", "or": "$or", "not": "$nor"}
_NODE_KEY, _DOCUMENT_KEY = "_node_id", "ref_doc_id"


class MagicVectorStore(types.BasePydanticVectorStore):
    """It takes the arguments of `TextStore`, and encodes each node's text itself. Begin with `as_index`."""

    stores_text: bool = True
    is_embedding_query: bool = False
    _store: TextStore = PrivateAttr()

    def __init__(self, database: Any, collection: str, model: str | Encoder | None = None, **settings: Any) -> None:
        super().__init__(stores_text=True)
        self._store = TextStore(database, collection, model, **settings)

    @classmethod
    def class_name(cls) -> str:
        return "MagicVectorStore"

    @property
    def client(self) -> TextStore:
        return self._store

    def as_index(self, **options: Any) -> VectorStoreIndex:
        """An index over this store, which calls no embedding model. The options are `VectorStoreIndex`'s."""
        return VectorStoreIndex.from_vector_store(self, MockEmbedding(embed_dim=1), **options)

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return self._store.add(map(_text, nodes))

    def query(self, query: types.VectorStoreQuery, **kwargs: Any) -> types.VectorStoreQueryResult:
        if query.query_str is None or query.mode != types.VectorStoreQueryMode.DEFAULT or kwargs:
            raise SettingsError("MagicVectorStore searches by query_str in the default mode, with no other options")
        # A retriever gives an empty list of nodes to mean all of them.
        among = {key: ids for key, ids in ((_NODE_KEY, query.node_ids), (_DOCUMENT_KEY, query.doc_ids)) if ids}
        found = self._store.search(
            query.query_str, query.similarity_top_k, (_filter(query.filters) or {}) | among or None
        )
        scores, ids = [text.score or 0 for text in found], [str(text.id) for text in found]
        return types.VectorStoreQueryResult(list(map(_node, found)), scores, ids)

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: types.MetadataFilters | None = None
    ) -> list[BaseNode]:
        return list(map(_node, self._store.get(node_ids, _filter(filters))))

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        self._store.delete(filter={_DOCUMENT_KEY: ref_doc_id})

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: types.MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        self._store.delete(node_ids, _filter(filters))

    def clear(self) -> None:
        self._store.delete(filter={})

    def close(self) -> None:
        self._store.close()

    # LlamaIndex's own versions of these would block the event loop.

    async def async_add(self, *args: Any, **kwargs: Any) -> list[str]:
        return await asyncio.to_thread(self.add, *args, **kwargs)

    async def aquery(self, *args: Any, **kwargs: Any) -> types.VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, *args, **kwargs)

    async def aget_nodes(self, *args: Any, **kwargs: Any) -> list[BaseNode]:
        return await asyncio.to_thread(self.get_nodes, *args, **kwargs)

    async def adelete(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.delete, *args, **kwargs)

    async def adelete_nodes(self, *args: Any, **kwargs: Any) -> None:
        await asyncio.to_thread(self.delete_nodes, *args, **kwargs)

    async def aclear(self) -> None:
        await asyncio.to_thread(self.clear)


def _text(node: BaseNode) -> Text:
    described = node_to_metadata_dict(node, remove_text=True)
    # That puts the document's id under two more keys, which may be the user's own.
    own = {key: node.metadata[key] for key in ("doc_id", "document_id") if key in node.metadata}
    return Text(node.get_content(), described | own | {_NODE_KEY: node.node_id}, node.node_id)


def _node(text: Text) -> BaseNode:
    if _NODE_KEY in text.metadata:
        return metadata_dict_to_node(dict(text.metadata), text.text)
    return TextNode(id_=str(text.id), text=text.text, metadata=dict(text.metadata))  # From `index` or `import`.


def _filter(given: types.MetadataFilter | types.MetadataFilters | None) -> dict[str, Any] | None:
    if isinstance(given, types.MetadataFilter):
        if given.operator.value not in _OPERATORS:
            raise SettingsError(f"a filter's operator must be one of {list(_OPERATORS)}, got {given.operator.value!r}")
        return {given.key: {_OPERATORS[given.operator.value]: given.value}}
    # An "or" of nothing, as from an empty list of tenants, lets nothing through.
    if given is None or not (given.filters or given.condition == "or"):
        return None
    return {_JOINTS[given.condition.value if given.condition else "and"]: [_filter(one) or {} for one in given.filters]}
