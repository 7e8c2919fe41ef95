"""The commands for someone with documents: index and search."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from magic_vdb.cli import terminal
from magic_vdb.cli.options import BatchSize, CalibrationFile, Db, Device, Json, ModelName, Name, QueryFiles, Resolution

commands = typer.Typer()

_SAMPLE_PAGES = 32


@commands.command()
def index(
    paths: Annotated[list[Path], Argument(help="PDFs, images and text files, or folders of them.")],
    db: Db,
    collection: Name,
    model: ModelName = None,
    keep: Annotated[float | None, Option(help="The share of vectors to keep. Default: 0.1.")] = None,
    method: Annotated[str | None, Option(help="Default: the one that the calibration measured as best.")] = None,
    calibration: CalibrationFile = None,
    queries: QueryFiles = None,
    keep_originals: Annotated[bool, Option(help="Keep the full vectors too, for exact scores.")] = True,
    prune: Annotated[bool, Option("--prune", help="Remove files that are no longer in these folders.")] = False,
    device: Device = None,
    batch_size: BatchSize = 8,
    resolution: Resolution = None,
    as_json: Json = False,
) -> None:
    """Encode documents into a collection. A second run skips what is unchanged, and replaces what has changed."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb import Calibration, Compressor, SettingsError
        from magic_vdb.documents import files
        from magic_vdb.documents.queries import read as read_queries
        from magic_vdb.encoders.model import Model
        from magic_vdb.library import indexing, samples
        from magic_vdb.store import HookOptions, open_database

        found, encoder = files.walk(paths), Model(model, device, batch_size, resolution, progress)
        strata, tokens = list(map(read_queries, queries or ())), Calibration.load(calibration) if calibration else None
        encoder.adopt(tokens.model if tokens else None, str(calibration))
        Compressor(keep=keep)  # A bad budget is refused before the slow work.
        with closing(open_database(db, HookOptions(compressor=Compressor()), create=True)) as database:
            if target := indexing.opened(database, collection, encoder):
                stored, used = target.manifest.compressor, target.manifest.calibration
                others = {
                    "--keep": keep not in (None, stored.keep),
                    "--method": method not in (None, stored.method.name),
                    "--calibration": tokens and used and tokens.named(encoder.name).fingerprint != used,
                    "--no-keep-originals": target.manifest.keep_originals and not keep_originals,
                }
                if other := next(filter(others.__getitem__, others), None):
                    raise SettingsError(
                        f"{other} differs from how {collection!r} was made ({stored.method.name} at keep "
                        f"{stored.keep}): change that with `magic-vdb migrate --rebuild`, or `finalize`"
                    )
                if strata:
                    typer.echo(f"{collection!r} is calibrated already, so --queries has no effect", err=True)
            else:
                if not (sample := list(samples.from_files(found, encoder, _SAMPLE_PAGES).values())):
                    raise SettingsError("these files have no text: scans need OCR or a visual model")
                tokens = tokens.named(encoder.name) if tokens else samples.calibrate(strata, sample, encoder)
                compressor = Compressor(tokens, keep=keep, method=method)
                options = {"keep_originals": keep_originals, "skip_payload": indexing.TEXT_KEY}
                database.hook(HookOptions.among({"compressor": compressor, **options}))
                database.create(collection, indexing.FIELD, sample[0].shape[1])
                if encoder.encoder.resolution:
                    database.server.note(collection, indexing.RESOLUTION_KEY, str(encoder.encoder.resolution))
                target = indexing.opened(database, collection, encoder)
            assert target
            result = indexing.index(database, target, encoder, found)
            result.removed = indexing.prune(database, target, paths, found) if prune else []

    if as_json:
        terminal.print_json({"ok": not result.failed, **asdict(result)})
    else:
        counts = {kind: len(getattr(result, kind)) for kind in ("added", "replaced", "unchanged", "removed", "failed")}
        typer.echo(f"files: {', '.join(f'{n:,} {kind}' for kind, n in counts.items())}; {result.pages:,} pages written")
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
    heatmaps: Annotated[Path | None, Option(help="Visual models: a folder to draw each page's matches into.")] = None,
    model: ModelName = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find pages, with the model that the collection records."""
    with terminal.plain_errors(as_json):
        from magic_vdb import Compressor, SettingsError
        from magic_vdb.encoders.model import Model
        from magic_vdb.library import indexing, searching
        from magic_vdb.store import HookOptions, open_database

        encoder = Model(model, device)
        with closing(open_database(db, HookOptions(compressor=Compressor()))) as database:
            if (target := indexing.opened(database, collection, encoder)) is None:
                raise SettingsError(f"there is no collection {collection!r}")
            answers = searching.search(database, target, encoder, text, limit, heatmaps)
    if as_json:
        terminal.print_json({"query": text, "hits": list(map(asdict, answers))})
        return
    for rank, answer in enumerate(answers, 1):
        where = f"{answer.file}, page {answer.page}" if answer.file else f"page {answer.id}"
        lines = f"{rank}. {where} (score {answer.score:.2f})", answer.snippet, answer.heatmap
        typer.echo("\n   ".join(terminal.printable(line) for line in lines if line))
    if not answers:
        typer.echo("no pages were found")
