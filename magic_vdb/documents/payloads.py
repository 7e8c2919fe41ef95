"""How a user's own ids and metadata are stored, beside the payload keys that we use."""

import re
from collections.abc import Collection as Keys
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from magic_vdb.connector.collection import Collection
from magic_vdb.connector.database import Database
from magic_vdb.connector.page import PageId
from magic_vdb.documents.indexing import TEXT_KEY
from magic_vdb.documents.shelf import FIELD, FLAG_KEY

ID_KEY = "magic_id"
"""The id that the user gave a page, which the database may have under another."""

_OURS = TEXT_KEY, FIELD, FLAG_KEY, "digest"
_OUR_PREFIXES = "magic_", "_magic_", "$"
_ESCAPE = "magic_own_"


def stored_id(database: Database, collection: Collection, given: int | str) -> PageId:
    """The id that the database has for a page of the user's. 7 and "7" are the same page."""
    return database.key(collection, int(given) if re.fullmatch(r"0|-?[1-9][0-9]{0,19}", str(given)) else given)


def escaped(key: str) -> str:
    """A metadata key, with a prefix if it would clash with one of ours."""
    return _ESCAPE + key if _is_ours(key) else key


def from_metadata(metadata: Mapping[str, Any], as_ours: Keys[str] = ()) -> dict[str, Any]:
    """Plain JSON. The keys in `as_ours` mean what ours of those names do, and so get no prefix."""
    plain = from_json(to_json(dict(metadata), inf_nan_mode="null", fallback=str))
    return {key if key in as_ours else escaped(key): value for key, value in plain.items()}


def to_metadata(payload: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(_ESCAPE): payload[key] for key in payload if key.startswith(_ESCAPE) or not _is_ours(key)}


def _is_ours(key: str) -> bool:
    return key in _OURS or key.startswith(_OUR_PREFIXES)
