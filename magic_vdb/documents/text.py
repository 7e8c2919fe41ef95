"""Text files, and tables in them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from charset_normalizer import from_bytes

from magic_vdb.errors import FileError

Record: TypeAlias = dict[str, Any]

_SEPARATORS = ",;\t|"
_TITLE_LINES = 20
_CONTROLS = [*map(chr, [*range(7), *range(14, 26), *range(28, 32)])]
"""Signs that text does not hold. In UTF-16 they are half of each space, and of each letter of most alphabets."""
_UNTIDY = re.compile(r"[\s\0]{2,}|[^\S ]|\0")


def read_text(path: Path) -> str:
    """A legacy encoding could only be guessed at, and a wrong guess would index other words."""
    if (decoded := from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16"], threshold=1).best()) is None:
        raise FileError(f"{path} is not UTF-8, or UTF-16 with a byte-order mark: save it as UTF-8")
    text = str(decoded).lstrip("\ufeff")
    inner = text.rstrip("\0")
    is_unmarked = decoded.encoding == "utf_16" and not decoded.bom
    if is_unmarked or sum(map(inner.count, _CONTROLS)) > max(1, len(inner) / 50):
        raise FileError(f"{path} looks like UTF-16 without its byte-order mark, or is not text: save it as UTF-8")
    return text


def tidied(text: str) -> str:
    """On one line, with single spaces."""
    return _UNTIDY.sub(" ", text).strip()


def read_records(path: Path, needed: Mapping[str, Sequence[str]]) -> list[Record]:
    """The rows of a JSON, JSONL, CSV or TSV file, each with the `needed` keys, which may go by any of their names."""
    text = read_text(path)
    rows = (
        _json_rows(path, text)
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json")
        else _csv_rows(path, text, needed)
    )
    return [named(row, needed, f"{path}, line {line}") for line, row in rows]


def named(row: Mapping[str, Any], needed: Mapping[str, Sequence[str]], where: str) -> Record:
    record = {plain(key): value for key, value in row.items()}
    for key, names in needed.items():
        if (found := next((name for name in map(plain, names) if name in record), None)) is None:
            raise FileError(f"{where} needs one of {list(names)}, and has {list(row)}")
        record[key] = record.pop(found)
    return record


def plain(name: str) -> str:
    """A column's name, however it was spelled."""
    return name.strip().casefold().replace("-", "_").replace(" ", "_")


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, Record]]:
    whole = text.lstrip().startswith("[")
    for number, line in enumerate([text] if whole else io.StringIO(text, newline=None), 1):
        try:
            parsed = json.loads(line) if line.strip() else []
        except json.JSONDecodeError as error:
            raise FileError(f"{path}, line {number + error.lineno - 1} is not JSON: {error.msg}") from None
        for row in parsed if isinstance(parsed, list) else [parsed]:
            yield number, row if isinstance(row, dict) else {"text": row}


def _csv_rows(path: Path, text: str, needed: Mapping[str, Sequence[str]]) -> Iterator[tuple[int, Record]]:
    """The header is the first row that names the needed columns, and it shows what separates them."""
    lines = io.StringIO(text, newline="").readlines()
    headers = [
        (-number, len(cells), -order, cells)
        for number, line in enumerate(lines[:_TITLE_LINES])
        for order, separator in enumerate(_SEPARATORS)
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        if all({*map(plain, names)} & {*map(plain, cells)} for names in needed.values())
    ]
    if not headers:
        raise FileError(f"{path} needs a header row that names {' and '.join(' or '.join(n) for n in needed.values())}")
    above, width, order, header = max(headers)
    separator = _SEPARATORS[-order]
    reader = csv.reader(lines[1 - above :], delimiter=separator, skipinitialspace=width > 1, strict=True)
    try:
        for cells in reader:
            line = reader.line_num + 1 - above
            cells = [separator.join(cells)] if width == 1 else cells
            if any(map(str.strip, cells[width:])):
                raise FileError(
                    f"{path}, line {line} has more cells than the header: quote text with {separator!r} in it"
                )
            if any(map(str.strip, cells)) and cells != header:
                yield line, dict(zip(header, [cell.strip() for cell in cells] + [""] * width, strict=False))
    except csv.Error as error:
        raise FileError(f"{path}, line {reader.line_num + 1 - above} is not CSV: {error}") from None
