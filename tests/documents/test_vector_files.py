"""Every way of saving vectors gives the same pages."""

import datetime
import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from magic_vdb import Compressor, FileError
from magic_vdb.documents import vectors
from magic_vdb.pages import clean
from tests import data
from tests.documents import byaldi

PAGES = [data.page(seed, 3 + seed % 4, 32) for seed in range(21)]
ROWS, LENGTHS = np.concatenate(PAGES), np.array([len(page) for page in PAGES])
ENDS, LISTS = LENGTHS.cumsum(), [page.tolist() for page in PAGES]


def padded(value=0, left=False):
    return np.stack([np.pad(p, [(6 - len(p), 0)[:: 1 if left else -1], (0, 0)], constant_values=value) for p in PAGES])


MASK = padded(left=True).any(2).astype(int)


def npy(path, main, **beside):
    np.save(path, main)
    for name, array in beside.items():
        np.save(path.with_name(f"{name}.npy"), array)


def table(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=8)


WAYS = {
    "each.npz": lambda path: np.savez(path, *PAGES),
    "lengths.npz": lambda path: np.savez_compressed(path, embeddings=ROWS, Lengths=LENGTHS.astype("u2")),
    "offsets.npz": lambda path: np.savez(path, x=ROWS, offsets=[0, *ENDS]),
    "starts.npz": lambda path: np.savez(path, x=ROWS, offsets=ENDS - LENGTHS),
    "ends.npz": lambda path: np.savez(path, x=ROWS, offsets=ENDS),
    "junk-padding.npz": lambda path: np.savez(path, x=padded(9), lengths=LENGTHS),
    "left-padding.npz": lambda path: np.savez(path, x=padded(left=True), lengths=LENGTHS),
    "mask.npz": lambda path: np.savez(path, x=padded(9, True), attention_mask=MASK, lengths=LENGTHS),
    "padded.npy": lambda path: npy(path, padded().astype(">f8")),
    "by-columns.npy": lambda path: npy(path, np.asfortranarray(padded())),
    "rows.npy": lambda path: npy(path, ROWS.astype("f2"), lengths=LENGTHS, queries=ROWS[:9]),
    "own.npy": lambda path: npy(path, ROWS, own_offsets=[0, *ENDS], other=ROWS),
    "each.safetensors": lambda path: safetensors.numpy.save_file({str(at): p for at, p in enumerate(PAGES)}, path),
    "bfloat16.safetensors": lambda path: safetensors.torch.save_file(
        {"vectors": torch.tensor(ROWS).bfloat16(), "lengths": torch.tensor(LENGTHS)}, path
    ),
    "lists.parquet": lambda path: table(path, x=LISTS, boxes=[[[1, 2]]] * 21),
    "fixed.parquet": lambda path: table(path, x=pa.array(LISTS, pa.large_list(pa.list_(pa.float32(), 32)))),
    "tensor.parquet": lambda path: table(path, x=pa.FixedShapeTensorArray.from_numpy_ndarray(padded())),
    "flat.parquet": lambda path: table(path, x=[page.ravel() for page in PAGES], lengths=LENGTHS),
    "length.parquet": lambda path: table(path, x=LISTS, length=[1] * 21),
    "mask.parquet": lambda path: table(path, x=padded(9, True).tolist(), attention_mask=MASK.tolist(), lengths=LENGTHS),
    "pandas.PARQUET": lambda path: pd.DataFrame({"x": map(list, PAGES)}).to_parquet(path),
    "byaldi": lambda path: byaldi.write(path, PAGES),
}


@pytest.mark.parametrize("name", WAYS)
def test_the_same_pages_come_back(name, tmp_path):
    WAYS[name](path := tmp_path / name)
    [source] = vectors.sources([path])
    assert (source.count, list(source.left_out)) == (len(PAGES), [])
    for positions in (range(len(PAGES)), [2, 3, 20]):
        for at, (rows, _) in zip(positions, source.read(positions), strict=True):
            np.testing.assert_allclose(clean(rows, "a page"), PAGES[at], atol=4e-3)


def test_ids_and_metadata_come_along_and_the_rest_is_named(tmp_path):
    names = [f"p{at}" for at in range(21)]
    np.savez(
        tmp_path / "a.npz",
        vectors=padded(),
        ids=np.array(names, "S"),
        year=np.arange(21).astype("M8[Y]"),
        notes=np.arange(3),
    )
    np.savez(tmp_path / "b.npz", **dict(zip(names, PAGES, strict=True)))
    table(tmp_path / "c.parquet", ID=names, embedding=LISTS, day=[datetime.date(2024, 1, 2)] * 21, image=[b"x"] * 21)
    byaldi.write(tmp_path / "d.index" / "index", PAGES)
    found = [(one.ids, next(one.read([3]))[1], list(one.left_out), one.model) for one in vectors.sources([tmp_path])]
    assert found == [
        (names, {"year": "1973"}, ["notes"], None),
        (names, {}, [], None),
        (None, {"doc_id": 1, "page": 2, "file": "docs/1.pdf", "year": 2021}, [], "vidore/colpali-v1.2"),
        (names, {"day": datetime.date(2024, 1, 2)}, ["image"], None),
    ]


def test_a_byaldi_index_of_several_files_ignores_what_an_earlier_one_left(tmp_path):
    byaldi.write(tmp_path, [np.full((1, 2), at % 200) for at in range(1200)])
    byaldi.write(tmp_path, [np.full((1, 2), at % 100) for at in range(700)])
    assert [int(rows[0, 0]) for rows in vectors.read(tmp_path)] == [at % 100 for at in range(700)]


def test_a_pickle_in_a_byaldi_index_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    byaldi.write(tmp_path, PAGES)
    torch.save([Trap()], tmp_path / "embeddings" / "embeddings_0.pt", pickle_module=pickle)
    with pytest.raises(FileError, match="more than tensors"):
        vectors.read(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npz", lambda path: np.savez(path, x=ROWS, lengths=LENGTHS[1:]), "do not fit"),
        ("a.npz", lambda path: np.savez(path, x=ROWS, offsets=ENDS[::-1]), "do not fit"),
        ("a.npz", lambda path: np.savez(path, x=ROWS, ids=np.arange(21)), "1 pages, but 'ids'"),
        ("a.npz", lambda path: np.savez(path, x=ROWS, y=ROWS, lengths=LENGTHS), "several arrays"),
        ("a.npz", lambda path: np.savez(path, np.array(PAGES, object)), "pickled"),
        ("a.npy", lambda path: np.save(path, ROWS[0]), "no array of numbers"),
        ("a.npy", lambda path: np.save(path, ROWS) or os.truncate(path, 999), "ends too soon"),
        ("a.safetensors", lambda path: path.write_text("words"), "plain arrays"),
        ("a.parquet", lambda path: path.write_text("words"), "is broken"),
        ("a.parquet", lambda path: table(path, x=list(ROWS)), "needs a column with each page's vectors"),
        ("a.parquet", lambda path: table(path, x=LISTS, y=LISTS), "--vectors"),
        ("a.pdf", lambda path: path.touch(), "use `index`"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(FileError, match=message):
        vectors.sources([tmp_path / name])


def test_a_column_of_arrays_from_pandas_is_pages(tmp_path):
    WAYS["lists.parquet"](tmp_path / "a.parquet")
    column, compressor = pd.read_parquet(tmp_path / "a.parquet")["x"], Compressor(keep=0.5)
    for given in (column, [pd.Series(list(page)) for page in PAGES]):
        for facets, expected in zip(compressor.compress(given), compressor.compress(PAGES), strict=True):
            np.testing.assert_array_equal(facets, expected)
