"""Pages in a parquet file: a row for each, with a column that holds its vectors as lists."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from magic_vdb.documents.text import Record
from magic_vdb.documents.vectors.source import IDS, LENGTHS, MASKS, VECTORS, Columns, Source, find_name, without_padding
from magic_vdb.errors import FileError, needs_extra

_ROWS_AT_ONCE = 16


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """With a buffer, as a row group may be the whole file."""
    with needs_extra("parquet"):
        import pyarrow
        from pyarrow.parquet import ParquetFile
    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise FileError(f"{path} is broken: {error}") from error


def source(path: Path, columns: Columns) -> Source:
    with opened(path) as file:
        types = {field.name: field.type for field in file.schema_arrow}
        counts = [name for name, kind in types.items() if "int" in str(kind) and not kind.num_fields]
        lengths, id_name = find_name(path, counts, LENGTHS), find_name(path, types, IDS, columns.ids)
        mask = find_name(path, [name for name, kind in types.items() if hasattr(kind, "value_field")], MASKS)
        depths = {name: depth for name, kind in types.items() if (depth := _depth_of_floats(kind)) and name != mask}
        matrices = [name for name, depth in depths.items() if depth == 2] or [name for name in depths if lengths]
        if not matrices:
            raise FileError(
                f"{path} needs a column with each page's vectors, as lists of lists or flat beside `lengths`"
            )
        name = find_name(path, matrices, VECTORS, columns.vectors)
        if name is None and len(matrices) > 1:
            raise FileError(f"{path} has several columns of vectors: name one of {matrices} with --vectors")
        name, count = name or matrices[0], file.metadata.num_rows
        ids = file.read([id_name])[0].to_pylist() if id_name else None
    shaping = [name, *filter(None, [mask, lengths])]
    left_out = [other for other, kind in types.items() if other != name and (other in matrices or _has_bytes(kind))]
    metadata = [other for other in types if other not in (*shaping, *left_out, id_name)]

    def read(positions: Iterable[int]) -> Iterator[tuple[Any, Record]]:
        with opened(path) as file:
            batches, start, batch = file.iter_batches(_ROWS_AT_ONCE, columns=[*shaping, *metadata]), 0, None
            for at in positions:
                while batch is None or at >= start + len(batch):
                    start, batch = start + len(batch or ()), next(batches)
                row = batch.slice(at - start, 1)
                length, kept = (row[one][0].as_py() if one else None for one in (lengths, mask))
                rows = _rows(row[name], length)
                if getattr(rows, "ndim", 0) == 2 and (kept or length) is not None:
                    if len(kept or rows) != len(rows) or not 0 <= (length or 0) <= len(rows):
                        raise FileError(f"{path}, row {at}: `{mask or lengths}` does not fit its {len(rows)} vectors")
                    rows = rows[np.array(kept, bool)] if kept else without_padding(rows, length or 0)
                yield rows, row.select(metadata).to_pylist()[0] if metadata else {}

    return Source(path, count, read, ids, left_out=left_out)


def _depth_of_floats(kind: Any) -> int:
    """How many axes a cell has, or 0 unless it is an array of floats."""
    from pyarrow import FixedShapeTensorType, types

    depth = len(kind.shape) - 1 if isinstance(kind, FixedShapeTensorType) else 0
    while hasattr(kind := getattr(kind, "storage_type", kind), "value_field"):
        kind, depth = kind.value_type, depth + 1
    return depth if types.is_floating(kind) else 0


def _has_bytes(kind: Any) -> bool:
    return "binary" in str(kind)


def _rows(cell: Any, length: int | None) -> Any:
    """From a column of one row. A page that makes no matrix comes as it is, for whoever checks it to name the fault."""
    if hasattr(cell, "to_numpy_ndarray") and not cell.null_count:
        rows = cell.to_numpy_ndarray()[0]
    elif not hasattr((inner := getattr(cell, "storage", cell).flatten()).type, "value_field"):
        values = inner.to_numpy(zero_copy_only=False)
        return values.reshape(length, -1) if length and length > 0 and len(values) % length == 0 else values
    elif inner.null_count or len(np.unique(inner.value_lengths())) != 1:
        return inner.to_pylist()
    else:
        rows = inner.flatten().to_numpy(zero_copy_only=False).reshape(len(inner), -1)
    return rows
