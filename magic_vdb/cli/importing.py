"""The command for someone who has vectors already: import."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from magic_vdb.cli import terminal
from magic_vdb.cli.options import (
    CalibrationFile,
    Db,
    Dimensions,
    Json,
    Keep,
    KeepOriginals,
    MethodName,
    Name,
    PerPage,
    QueryFiles,
    StoragePreset,
)

commands = typer.Typer()

_SHOWN = 20


@commands.command("import")
def import_vectors(
    paths: Annotated[list[Path], Argument(help="byaldi indexes; parquet, npz, npy or safetensors files; or folders.")],
    db: Db,
    collection: Name,
    model: Annotated[str | None, Option(help="The model that encoded them, to calibrate and to search with.")] = None,
    vectors: Annotated[str | None, Option(help="The column or array of vectors, where there are several.")] = None,
    ids: Annotated[str | None, Option(help="The column or array of ids. Default: `id` or `ids`, or numbers.")] = None,
    keep: Keep = None,
    method: MethodName = None,
    dimensions: Dimensions = None,
    per_page: PerPage = None,
    storage: StoragePreset = None,
    calibration: CalibrationFile = None,
    queries: QueryFiles = None,
    keep_originals: KeepOriginals = True,
    as_json: Json = False,
) -> None:
    """Stream encoded pages into a compressed collection, with their ids and metadata. Run it again to resume."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb import Calibration
        from magic_vdb.connector.database import open_database
        from magic_vdb.connector.patience import patient
        from magic_vdb.documents import importing, indexing
        from magic_vdb.documents.queries import read as read_queries
        from magic_vdb.documents.setup import Setup, clear_unfinished
        from magic_vdb.documents.vectors import Columns, sources
        from magic_vdb.encoders.model import Model

        found, encoder = sources(paths, Columns(vectors, ids)), Model(model, progress=progress)
        strata, tokens = list(map(read_queries, queries or ())), Calibration.load(calibration) if calibration else None
        encoder.adopt(tokens.model if tokens else None, str(calibration))
        for source in () if model else found:
            encoder.adopt(source.model, str(source.path))
        setup = Setup(tokens, keep, method, dimensions, per_page, storage, keep_originals)
        importing.check(found)
        with closing(patient(open_database(db, create=True))) as database:
            clear_unfinished(database, collection)
            if target := indexing.opened(database, collection, encoder):
                indexing.check_ours(target)
                setup.check_same(target, encoder)
                if strata:
                    typer.echo(f"{collection!r} is calibrated already, so --queries has no effect", err=True)
            else:
                # A model that only a file names may be far too large to load here for the bundled queries.
                asked, kind = strata if strata or model else None, importing.id_type(found)
                target = setup.create(database, collection, encoder, importing.sample(found), asked, ids=kind)
            result = importing.run(database, target, found, progress)

    if as_json:
        terminal.print_json({"ok": not result.failed, **asdict(result)})
    else:
        typer.echo(
            f"pages: {result.pages:,} written, {result.unchanged:,} there already, {len(result.failed):,} failed"
        )
        for file, parts in list(result.left_out.items())[:_SHOWN]:
            typer.echo(terminal.printable(f"left out of {file}: {', '.join(parts):.300}"), err=True)
    for page, cause in list(result.failed.items())[:_SHOWN]:
        typer.echo(terminal.printable(f"error: {page} {cause}"), err=True)
    if max(len(result.failed), len(result.left_out)) > _SHOWN and not as_json:
        typer.echo("and more, which --json names", err=True)
    raise typer.Exit(bool(result.failed))
