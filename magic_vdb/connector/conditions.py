"""A filter on payloads that means the same on every database. Each database's package translates it."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from magic_vdb.errors import SettingsError

Value: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Equals:
    """The key has this value, or a list that holds it."""

    key: str
    value: Value


@dataclass(frozen=True)
class Compares:
    """The key has a number that is greater or less than this one."""

    key: str
    relation: Literal["gt", "gte", "lt", "lte"]
    value: float


@dataclass(frozen=True)
class Joined:
    """All of the parts hold, any of them, or none. A page that lacks a key meets no condition on it."""

    needs: Literal["all", "any", "none"]
    parts: tuple["Condition", ...]


Condition: TypeAlias = Equals | Compares | Joined

_JOINTS: dict[str, Any] = {"$and": "all", "$or": "any", "$nor": "none", "$not": "none"}
_OF_LISTS: dict[str, Any] = {"$in": "any", "$nin": "none", "$all": "all"}
_RELATIONS: dict[str, Any] = {"$gt": "gt", "$gte": "gte", "$lt": "lt", "$lte": "lte"}


def parse(given: Any) -> Joined:
    """From a dict, or its JSON: {"tenant": "a", "year": {"$gte": 2020}, "$or": [{"kind": "memo"}, {"draft": true}]}."""
    with suppress(json.JSONDecodeError):
        given = json.loads(given) if isinstance(given, str) else given
    if not isinstance(given, Mapping):
        raise SettingsError(f'a filter is a dict such as {{"tenant": "a"}}, got {given!r:.80}')
    return Joined("all", tuple(_entry(str(key), value) for key, value in given.items()))


def _entry(key: str, given: Any) -> Condition:
    if key in _JOINTS:
        return Joined(_JOINTS[key], tuple(map(parse, given if isinstance(given, list | tuple) else [given])))
    if not key or key.startswith("$") or {'"', "\\"} & set(key):
        raise SettingsError(f"a filter has keys without quotes or backslashes, and {list(_JOINTS)}, got {key!r}")
    operations = given if isinstance(given, Mapping) else {"$in" if isinstance(given, list | tuple) else "$eq": given}
    if not operations:
        raise SettingsError(f"the filter on {key!r} has no value")
    return Joined("all", tuple(_operation(key, operator, value) for operator, value in operations.items()))


def _operation(key: str, operator: str, value: Any) -> Condition:
    if operator in _OF_LISTS and isinstance(value, list | tuple | set):
        return Joined(_OF_LISTS[operator], tuple(_operation(key, "$eq", one) for one in value))
    is_number = isinstance(value, int | float) and abs(value) < (2**63 if isinstance(value, int) else math.inf)
    if operator in ("$eq", "$ne") and (is_number or isinstance(value, str)):
        return Joined("all" if operator == "$eq" else "none", (Equals(key, value),))
    if operator in _RELATIONS and is_number and not isinstance(value, bool):
        return Compares(key, _RELATIONS[operator], value)
    raise SettingsError(
        f"a filter cannot ask {key!r} {operator} {value!r:.80}: $eq and $ne take text, a number or a boolean, "
        f"{', '.join(_OF_LISTS)} a list of those, and {', '.join(_RELATIONS)} a number"
    )
