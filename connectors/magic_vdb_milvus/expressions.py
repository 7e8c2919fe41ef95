"""Build and inspect Milvus filter expressions."""

import re
from collections.abc import Iterable
from typing import Any

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
"""Any other character stands for itself. Lite does not read JSON's escapes for control characters."""
_TOKEN = re.compile(r"""\$meta\[["'](\w+)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\{\w+\}|(\w+)""", re.DOTALL)


def literal(value: Any) -> str:
    return f'"{value.translate(_ESCAPES)}"' if isinstance(value, str) else str(int(value))


def one_of(column: str, values: Iterable[Any]) -> str:
    return f"{column} in [{','.join(map(literal, dict.fromkeys(values)))}]"


def all_of(*conditions: str | None) -> str:
    # A lone `key in [...]` must stay bare, as that is the one filter that Lite answers without a scan.
    given = [condition for condition in conditions if condition and condition.strip()]
    return given[0] if len(given) == 1 else " and ".join(f"({condition})" for condition in given)


def names(expression: str | None) -> set[str]:
    """Every word outside of strings and templates, which includes each column that it reads."""
    return {dynamic or word for dynamic, word in _TOKEN.findall(expression or "")} - {""}
