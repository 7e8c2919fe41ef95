"""The commands for someone with documents: index and search."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from magic_vdb.cli import terminal
from magic_vdb.cli.options import (
    BatchSize,
    CalibrationFile,
    Db,
    Device,
    Dimensions,
    Json,
    Keep,
    KeepOriginals,
    MethodName,
    ModelName,
    Name,
    PerPage,
    QueryFiles,
    Resolution,
    StoragePreset,
)

commands = typer.Typer()


@commands.command()
def index(
    paths: Annotated[list[Path], Argument(help="PDF, DOCX, HTML, text and image files, or folders of them.")],
    db: Db,
    collection: Name,
    model: ModelName = None,
    keep: Keep = None,
    method: MethodName = None,
    dimensions: Dimensions = None,
    per_page: PerPage = None,
    storage: StoragePreset = None,
    calibration: CalibrationFile = None,
    queries: QueryFiles = None,
    keep_originals: KeepOriginals = True,
    prune: Annotated[bool, Option("--prune", help="Remove files that are no longer in these folders.")] = False,
    device: Device = None,
    batch_size: BatchSize = 8,
    resolution: Resolution = None,
    as_json: Json = False,
) -> None:
    """Encode documents into a collection. A second run skips what is unchanged, and replaces what has changed."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb import Calibration
        from magic_vdb.connector.database import open_database
        from magic_vdb.documents import folders, indexing
        from magic_vdb.documents.queries import read as read_queries
        from magic_vdb.documents.setup import Setup, clear_unfinished
        from magic_vdb.encoders.model import Model

        found, encoder = folders.walk(paths), Model(model, device, batch_size, resolution, progress)
        if not prune:
            found.require_documents()
        elif not any(map(Path.is_dir, paths)):
            typer.echo("no folder was named, so --prune has no effect", err=True)
        strata, tokens = list(map(read_queries, queries or ())), Calibration.load(calibration) if calibration else None
        encoder.adopt(tokens.model if tokens else None, str(calibration))
        setup = Setup(tokens, keep, method, dimensions, per_page, storage, keep_originals)
        with closing(open_database(db, create=bool(found.documents))) as database:
            clear_unfinished(database, collection)
            if target := indexing.opened(database, collection, encoder):
                setup.check_same(target, encoder)
                if strata:
                    typer.echo(f"{collection!r} is calibrated already, so --queries has no effect", err=True)
            else:
                found.require_documents()
                target = setup.create_for_files(database, collection, encoder, list(found.documents), strata)
            result = indexing.index(database, target, encoder, found, prune=prune)

    if as_json:
        terminal.print_json({"ok": not result.failed, **asdict(result)})
    else:
        counts = {kind: len(getattr(result, kind)) for kind in ("added", "replaced", "unchanged", "removed", "failed")}
        typer.echo(f"files: {', '.join(f'{n:,} {kind}' for kind, n in counts.items())}; {result.pages:,} pages written")
        if result.skipped:
            typer.echo(f"{found.skips} (--json names them)")
        for file, numbers in result.blank.items():
            typer.echo(terminal.printable(f"no text on page {', '.join(map(str, numbers))} of {file}"), err=True)
    for cause in result.failed.values():
        typer.echo(f"error: {terminal.printable(cause)}", err=True)
    raise typer.Exit(bool(result.failed))


@commands.command()
def search(
    text: Annotated[str, Argument(help="What to look for.")],
    db: Db,
    collection: Name,
    limit: Annotated[int, Option(min=1, max=1000, help="How many pages to show.")] = 5,
    condition: Annotated[str | None, Option("--filter", help='On the metadata, as JSON: {"year": 2024}.')] = None,
    heatmaps: Annotated[Path | None, Option(help="Visual models: a folder to draw each page's matches into.")] = None,
    reranker: Annotated[str | None, Option(help="A cross-encoder or MonoQwen2-VL, to rescore the top pages.")] = None,
    rerank_depth: Annotated[int, Option(min=1, max=1000, help="How many pages the reranker reads.")] = 50,
    model: ModelName = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find pages, with the model that the collection records."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb import SettingsError
        from magic_vdb.connector import conditions
        from magic_vdb.connector.database import open_database
        from magic_vdb.documents import indexing, searching
        from magic_vdb.encoders import load_reranker
        from magic_vdb.encoders.model import Model

        encoder, where = Model(model, device, progress=progress), conditions.parse(condition) if condition else None
        with closing(open_database(db)) as database:
            if (target := indexing.opened(database, collection, encoder)) is None:
                raise SettingsError(f"there is no collection {collection!r}")
            third = load_reranker(reranker, device=device) if reranker else None
            answers = searching.search(database, target, encoder, text, limit, heatmaps, third, rerank_depth, where)
    if as_json:
        terminal.print_json({"query": text, "hits": list(map(asdict, answers))})
        return
    for rank, answer in enumerate(answers, 1):
        place = f"{answer.file}, page {answer.page}" if answer.file else f"page {answer.id}"
        reranked = "" if answer.rerank_score is None else f", reranker {answer.rerank_score:.3g}"
        lines = f"{rank}. {place} (score {answer.score:.2f}{reranked})", answer.snippet, answer.heatmap
        typer.echo("\n   ".join(terminal.printable(line) for line in lines if line))
    if not answers:
        typer.echo("no pages were found")
