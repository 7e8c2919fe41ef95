"""Texts with ids and metadata, in a compressed collection: what `index` and `search` do, for a program."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self
from uuid import uuid4

from magic_vdb.calibration import Calibration
from magic_vdb.connector import conditions
from magic_vdb.connector.catalog import Catalog
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.conditions import Condition, Joined
from magic_vdb.connector.database import open_database
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.page import Page, PageHit, PageId
from magic_vdb.documents import indexing, payloads, searching
from magic_vdb.documents.indexing import TEXT_KEY
from magic_vdb.documents.payloads import ID_KEY
from magic_vdb.documents.setup import Setup, clear_unfinished
from magic_vdb.documents.shelf import FLAG_KEY, PAGES_A_WRITE, runs
from magic_vdb.encoders import Encoder
from magic_vdb.encoders.model import Model
from magic_vdb.errors import SettingsError

_IDS_AT_ONCE = 2000
"""Milvus Lite scans every row for each request."""
_SAMPLE = 512
"""How many of the first texts calibrate a new collection."""


@dataclass(frozen=True)
class Text:
    """A document: one page in the collection, however long it is."""

    text: str
    metadata: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None
    """None gets a new one."""
    score: float | None = None
    """Its MaxSim, in the results of a search."""


class TextStore:
    """Adds, deletes and searches texts, on any database. Threads can share it.

    The first `add` creates the collection, and calibrates on its texts. The settings are those of `magic-vdb index`.

    Args:
        database: "KIND:LOCATION", or a blocking client, which stays yours to close.
        collection: Its name. One that `magic-vdb index` or `import` made will do.
        model: A hub name, a folder or an `Encoder`. The default is the one that the collection records.
        calibration: The default is one from the first texts and the bundled queries.
        device: A torch device for the model.
    """

    def __init__(
        self,
        database: Any,
        collection: str,
        model: str | Encoder | None = None,
        *,
        calibration: Calibration | None = None,
        keep: float | None = None,
        method: str | None = None,
        storage: str | None = None,
        keep_originals: bool = True,
        device: str | None = None,
    ) -> None:
        self._setup = Setup(calibration, keep, method, None, None, storage, keep_originals)
        self._model, self._name, self._catalog = Model.of(model, device), collection, Catalog(HookOptions())
        self._model.adopt(calibration.model if calibration else None, "the calibration")
        self._database, self._is_ours = open_database(database, create=True), isinstance(database, str)
        self._encoding, self._writing = threading.Lock(), threading.Lock()
        self._is_checked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database, unless it was given as a client. A `with` block does this."""
        if self._is_ours:
            self._database.close()

    def add(self, texts: Iterable[Text]) -> list[str]:
        """Encode and write them, and return their ids. A text replaces any that has its id."""
        named = [replace(text, id=str(uuid4() if text.id is None else text.id)) for text in texts]
        distinct = list({text.id: text for text in named}.values())
        with self._writing:
            collection, first = self._collection(), list[Any]()
            if distinct and collection is None:
                self._model.needs = self._setup.needs
                first = self._encoded(distinct[:_SAMPLE])
                with self._encoding:
                    clear_unfinished(self._database, self._name)
                    self._setup.create(self._database, self._name, self._model, first, ids=str, has_text=True)
                collection = self._collection()
            for start in range(0, len(distinct), PAGES_A_WRITE):
                assert collection
                indexing.check_ours(collection)
                some = distinct[start : start + PAGES_A_WRITE]
                encoded = first[start : start + PAGES_A_WRITE] or self._encoded(some)
                pages = [self._page(collection, text, rows) for text, rows in zip(some, encoded, strict=True)]
                self._database.write(collection, pages)
        return [str(text.id) for text in named]

    def search(self, query: str, limit: int = 10, filter: Mapping[str, Any] | None = None) -> list[Text]:
        """The best texts first.

        Args:
            filter: On the metadata, such as {"tenant": "a", "year": {"$gte": 2020}}.
        """
        condition = _condition(filter) if filter is not None else None
        if limit < 1:
            raise SettingsError(f"a search is for at least 1 text, got {limit}")
        if (collection := self._collection()) is None:
            return []
        with self._encoding:
            tokens = searching.encoded(self._model, query)
        hits = searching.best(self._database, collection, tokens, limit, condition, by_place=False)
        return [replace(_text(hit), score=hit.score) for hit in hits]

    def get(self, ids: Sequence[str] | None = None, filter: Mapping[str, Any] | None = None) -> list[Text]:
        """The texts that have these ids and pass this filter. With neither, all of them."""
        if (collection := self._collection()) is None:
            return []
        keys = self._keys(collection, ids, filter)
        read = (self._database.read(collection, some, vectors=False) for some in runs(keys, _IDS_AT_ONCE))
        found = {page.id: page for some in read for page in some if page.difference != "extra"}
        return [_text(found[key]) for key in keys if key in found and FLAG_KEY not in found[key].payload]

    def delete(self, ids: Sequence[str] | None = None, filter: Mapping[str, Any] | None = None) -> None:
        """Delete the texts that have these ids and pass this filter. `filter={}` deletes all of them."""
        if ids is None and filter is None:
            raise SettingsError("say what to delete: ids, a filter, or filter={} for everything")
        with self._writing:
            if collection := self._collection():
                for some in runs(self._keys(collection, ids, filter), _IDS_AT_ONCE):
                    self._database.delete(collection, some)

    def _collection(self) -> Collection | None:
        entry = self._catalog.entry(self._name, self._database.describe)
        if entry.description and not (self._is_checked and entry.collection):
            if entry.collection is None and not entry.description.pages:  # Another run is making it, or was stopped.
                self._catalog.forget()
                return None
            self._setup.check_same(indexing.adopted(entry.description, self._model), self._model)
            self._is_checked = True
        return entry.collection

    def _encoded(self, texts: Sequence[Text]) -> list[Any]:
        with self._encoding:
            if self._model.encoder.resolution:
                raise SettingsError(f"{self._model.name} reads images: add files with `magic-vdb index`")
            return list(self._model.pages((text.text for text in texts), len(texts)))

    def _page(self, collection: Collection, text: Text, encoded: Any) -> Page:
        payload = payloads.from_metadata(text.metadata) | {ID_KEY: text.id, TEXT_KEY: text.text}
        return indexing.as_page(payloads.stored_id(self._database, collection, str(text.id)), encoded, payload)

    def _keys(self, collection: Collection, ids: Sequence[str] | None, filter: Any) -> list[PageId]:
        if isinstance(ids, str):
            raise SettingsError(f"ids must be a list, got the text {ids!r:.80}")
        keys = (
            None
            if ids is None
            else list(dict.fromkeys(payloads.stored_id(self._database, collection, str(given)) for given in ids))
        )
        if keys is not None and filter is None:
            return keys
        passing = dict.fromkeys(self._database.find(collection, _condition({} if filter is None else filter)))
        return list(passing) if keys is None else [key for key in keys if key in passing]


def _condition(given: Any) -> Condition:
    def escaped(part: Condition) -> Condition:
        if isinstance(part, Joined):
            return replace(part, parts=tuple(map(escaped, part.parts)))
        return replace(part, key=payloads.escaped(part.key))

    return escaped(conditions.parse(given))


def _text(page: Page | PageHit) -> Text:
    payload = page.payload
    return Text(str(payload.get(TEXT_KEY) or ""), payloads.to_metadata(payload), str(payload.get(ID_KEY, page.id)))
