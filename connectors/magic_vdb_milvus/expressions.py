"""Build and inspect Milvus filter expressions."""

import ast
import re
from collections.abc import Iterable
from typing import Any

from magic_vdb.connector.conditions import Condition, Equals, Joined

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
"""Any other character stands for itself. Lite does not read JSON's escapes for control characters."""
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_NAME = re.compile(rf"\$meta\s*\[\s*({_STRING})|{_STRING}|\{{\w+\}}|\w+\s*(?=\()|\d[\w.]*|(\w+)", re.DOTALL)
"""A dynamic key in quotes, or a word. Strings, templates, functions and numbers are matched only to be skipped."""
_KEYWORDS = {
    spell(word)
    for word in ("and", "or", "not", "in", "like", "exists", "is", "null", "true", "false")
    for spell in (str.lower, str.upper)
} | {"True", "False"}
_STRUCTURE = re.compile(rf"{_STRING}|\{{\w+\}}|&&|\|\||\w+|\S", re.DOTALL)
_RELATIONS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_JOINTS = {"or": ("or", "OR", "||"), "and": ("and", "AND", "&&")}
"""The one that binds least comes first."""


def literal(value: Any) -> str:
    return f'"{value.translate(_ESCAPES)}"' if isinstance(value, str) else str(int(value))


def one_of(column: str, values: Iterable[Any]) -> str:
    return f"{column} in [{','.join(map(literal, dict.fromkeys(values)))}]"


def all_of(*conditions: str | None) -> str:
    # A lone `key in [...]` must stay bare, as that is the one filter that Lite answers without a scan.
    given = [condition for condition in conditions if condition and condition.strip()]
    return given[0] if len(given) == 1 else " and ".join(f"({condition})" for condition in given)


def translated(condition: Condition, every_row: str, *, is_lite: bool) -> str:
    """For payloads in dynamic keys. `every_row` is an expression that every row passes, as Milvus has no `true`."""

    def written(part: Condition, is_true: bool) -> str:
        if isinstance(part, Joined):
            needs_all = (part.needs != "any") == is_true
            terms = [f"({written(one, is_true != (part.needs == 'none'))})" for one in part.parts]
            return (" and " if needs_all else " or ").join(terms) or (every_row if needs_all else f"not ({every_row})")
        key, value = f"$meta[{literal(part.key)}]", part.value
        text = literal(value) if isinstance(value, str) else str(value).lower()
        if isinstance(part, Equals):
            # Lite looks into a list only by the key's bare name.
            is_bare = part.key.isascii() and part.key.isidentifier() and part.key.lower() not in _KEYWORDS
            listing = f" or json_contains({part.key if is_lite else key}, {text})" if is_bare or not is_lite else ""
            term = f"{key} == {text}{listing}"
        else:
            term = f"{key} {_RELATIONS[part.relation]} {text}"
        # On some servers, a comparison with a missing key is neither true nor false.
        return term if is_true else f"not (exists {key}) or not ({term})"

    return written(condition, True)


def names(expression: str | None) -> set[str]:
    """The columns and dynamic keys that it reads."""
    found = _NAME.findall(expression or "")
    return {ast.literal_eval(key) for key, _ in found if key} | {word for _, word in found if word} - _KEYWORDS


def terms(expression: str) -> tuple[str, list[str]]:
    """Its outermost "and" or "or", and the conditions that this joins. Any other expression is one term."""
    expression, depth, outermost = expression.strip(), 0, []
    for token in _STRUCTURE.finditer(expression):
        depth -= token[0] in (")", "]")
        if depth == 0:
            outermost.append(token)
        depth += token[0] in ("(", "[")
    if [token[0] for token in outermost] == ["(", ")"]:
        return terms(expression[1:-1])
    for joint, spellings in _JOINTS.items():
        if cuts := [edge for token in outermost if token[0] in spellings for edge in token.span()]:
            edges = [0, *cuts, len(expression)]
            return joint, [expression[start:end].strip() for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return "and", [expression]
