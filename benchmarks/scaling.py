"""Each command and client call on a collection, and on one of ten times the pages. The vectors are random."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout
from pathlib import Path

import numpy as np
import typer

from benchmarks import engine
from magic_vdb import Calibration, Compressor
from magic_vdb.cli import app
from magic_vdb.connector import database
from magic_vdb.documents.store import Text, TextStore
from magic_vdb.encoders import model
from magic_vdb_milvus import MilvusClient
from magic_vdb_qdrant import QdrantClient
from tests import data
from tests.integrations.conftest import Words


def main(pages: int = 200) -> None:
    """Qdrant is the stand-in server, and Milvus is Lite. No command waits for other clients."""
    database.SETTLE, model.load_encoder = 0, lambda *_, **__: Words()
    Words.split = lambda _, text: [text]
    sample = data.pages(60, rows=12)
    calibration = Calibration.build(data.queries(sample, 60), sample, model=Words.name)
    seconds: dict[str, list[str]] = {}
    for kind in ("qdrant-edge", "qdrant", "milvus"):
        small, large = (timed(kind, count, calibration) for count in (pages, 10 * pages))
        for step in small:
            seconds.setdefault(step, []).append(f"{kind} {large[step]:.2f} s, {large[step] / small[step]:.1f}x")
    for step, cells in seconds.items():
        print(f"| {step} |", *(f"{cell} |" for cell in cells))


def timed(kind: str, count: int, calibration: Calibration) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, engine.here() as (_, served):
        location = f"http://127.0.0.1:{served['port']}" if kind == "qdrant" else f"{folder}/pages.db"
        seconds = {}
        for step, work in steps(f"{kind}:{location}", Path(folder), count, calibration):
            started = time.perf_counter()
            with redirect_stdout(io.StringIO()):
                work()
            seconds[step] = time.perf_counter() - started
        return seconds


def steps(
    address: str, folder: Path, count: int, calibration: Calibration
) -> Iterator[tuple[str, Callable[[], object]]]:
    def command(*words: object) -> Callable[[], None]:
        def run() -> None:
            assert not app([*map(str, words), "--json"], standalone_mode=False), words

        return run

    pages, tokens = data.pages(count, rows=12), ("--calibration", folder / "c.safetensors")
    calibration.save(tokens[1])
    np.savez(folder / "pages.npz", *pages)
    np.savez(folder / "queries.npz", *(queries := [data.query(pages[at], 999) for at in range(20)]))
    (folder / "docs").mkdir()
    for at in range(count):
        (folder / "docs" / f"{at}.txt").write_text(f"word{at} and more")
    place, asked = ("--db", address, "--collection"), ("--queries", folder / "queries.npz")
    for again in ("", ", again"):
        yield f"import{again}", command("import", folder / "pages.npz", *place, "pages", *tokens)
        yield f"index{again}", command("index", folder / "docs", *place, "docs", *tokens)
    yield "search", command("search", "word1", *place, "docs")
    yield "evaluate", command("evaluate", *place, "pages", *asked, *tokens, "--keep", 0.1)
    for name, *options in (
        ["status"],
        ["verify"],
        ["tune", *asked, "--recall", 0.5],
        ["rollback"],
        ["cutover", "--recall", 0],
    ):
        yield name, command(name, address, "pages", *options)

    kind, _, location = address.partition(":")
    if kind != "qdrant-edge":
        with closing(
            (QdrantClient if kind == "qdrant" else MilvusClient)(location, compressor=Compressor(calibration))
        ) as client:
            search = client.search_pages if kind == "milvus" else lambda *given: client.query_points(*given, "vectors")
            yield "20 hooked searches", lambda: [search("pages", query) for query in queries]
    yield "remove", command("remove", address, "pages")
    rows = ["--page-key", "magic_page", "--sequence", "magic_patch"] * (kind == "milvus")
    yield "migrate", command("migrate", address, "pages", *tokens, *rows, "--recall", 0)
    yield "finalize", command("finalize", address, "pages", "--yes")
    with TextStore(address, "texts", Words(), calibration=calibration) as store:
        yield "add", lambda: store.add(Text(f"word{at} and more", {"n": at % 2}) for at in range(count))
        yield "20 filtered searches", lambda: [store.search(f"word{at}", 5, {"n": 0}) for at in range(20)]
        yield "get", store.get
        yield "delete", lambda: store.delete(filter={"n": 1})


if __name__ == "__main__":
    typer.run(main)
