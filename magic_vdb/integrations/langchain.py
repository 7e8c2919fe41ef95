"""A LangChain vector store whose documents are searched by late interaction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from magic_vdb.documents.store import Text, TextStore
from magic_vdb.encoders import Encoder
from magic_vdb.errors import SettingsError, needs_extra

with needs_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.vectorstores import VectorStore


class MagicVectorStore(VectorStore):
    """It takes the arguments of `TextStore`, and no `Embeddings`, which give one vector for a text.

    The async methods run on LangChain's threads.
    """

    def __init__(self, database: Any, collection: str, model: str | Encoder | None = None, **settings: Any) -> None:
        self.store = TextStore(database, collection, model, **settings)

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Any,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """`embedding` is the model, and `database=` and `collection=` are needed too."""
        made = cls(model=embedding, **kwargs)
        made.add_texts(texts, metadatas, ids=ids)
        return made

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Returns their ids. A text replaces any that has its id."""
        listed = list(texts)
        if any(column is not None and len(column) != len(listed) for column in (metadatas, ids)):
            raise SettingsError(f"there are {len(listed):,} texts, and another number of metadatas or ids")
        return self.store.add(
            Text(text, metadatas[at] if metadatas else {}, ids[at] if ids else None) for at, text in enumerate(listed)
        )

    def delete(self, ids: list[str] | None = None, filter: Mapping[str, Any] | None = None, **kwargs: Any) -> bool:
        """Delete the documents that have these ids and pass this filter."""
        _refuse(kwargs)
        self.store.delete(ids, filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(_document, self.store.get(ids)))

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        """The best documents, among those that pass `filter=`."""
        return [document for document, _ in self.similarity_search_with_score(query, k, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The same, each with its MaxSim."""
        _refuse(kwargs)
        return [(_document(text), text.score or 0) for text in self.store.search(query, k, filter)]

    def close(self) -> None:
        self.store.close()


def _document(text: Text) -> Document:
    return Document(text.text, metadata=dict(text.metadata), id=text.id)


def _refuse(unknown: Mapping[str, Any]) -> None:
    """Another store's word for a filter must not be taken for no filter."""
    if unknown:
        raise SettingsError(f"MagicVectorStore takes filter=, and not {sorted(unknown)}")
