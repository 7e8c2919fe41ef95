"""The commands that work on an existing collection."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import magic_vdb
from magic_vdb import SettingsError, VerificationError
from magic_vdb.cli import terminal
from magic_vdb.cli.options import DB_HELP, Dimensions, Fields, Json, MethodName, PageKey, PerPage, StoragePreset

commands = typer.Typer()

Database = Annotated[str, Argument(metavar="DB", help=DB_HELP)]
Name = Annotated[str, Argument(metavar="COLLECTION")]
Repair = Annotated[bool, Option("--repair", help="Mend the differences, from the originals.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Accept that bad source pages get no facets.")]
Queries = Annotated[Path | None, Option(help="Queries, as text or as vectors, to measure agreement on.")]
MinAgreement = Annotated[float | None, Option(help="The least share of exact search's top 10 to accept.")]
Recall = Annotated[float, Option(help="The share of exact search's top 10 to tune for.")]
Park = Annotated[bool, Option("--park-originals", help="Drop the originals' index, which hooked searches do not use.")]


@commands.command()
def migrate(
    database: Database,
    collection: Name,
    keep: Annotated[float | None, Option(help="The share of vectors to keep. Default: as stored, or 0.1.")] = None,
    facets: Annotated[int | None, Option(help="A fixed number of facets for each page, in place of --keep.")] = None,
    calibration: Annotated[Path | None, Option(help="A calibration file. Default: calibrate on its pages.")] = None,
    model: Annotated[str | None, Option(help="The model, to calibrate on the bundled queries too.")] = None,
    method: MethodName = None,
    dimensions: Dimensions = None,
    per_page: PerPage = None,
    storage: StoragePreset = None,
    field: Fields = None,
    page_key: PageKey = None,
    sequence: Annotated[str | None, Option(help="Milvus: the column that numbers a page's rows.")] = None,
    skip_payload: Annotated[list[str] | None, Option(help="Milvus: a column not to copy, or '' for none.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate from a sample, and write nothing.")] = False,
    rebuild: Annotated[bool, Option("--rebuild", help="Make existing facets again, with other settings.")] = False,
    cutover: Annotated[bool, Option(help="Let searches use the facets once they are verified.")] = True,
    rate: Annotated[float | None, Option(help="The most pages to compress in a second.")] = None,
    device: Annotated[str | None, Option(help="A torch device to compress on.")] = None,
    workers: Annotated[int | None, Option(help="Threads to compress with. Default: one for each core.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to compress on.")] = None,
    skip_bad: SkipBad = False,
    queries: Queries = None,
    min_agreement: MinAgreement = None,
    recall: Recall = 0.98,
    park_originals: Park = False,
    as_json: Json = False,
) -> None:
    """Build a collection's facets, verify them, tune and cut over. Run it again to resume."""
    skipped = list(filter(None, skip_payload)) if skip_payload else None
    with terminal.plain_errors(as_json):
        tokens = magic_vdb.Calibration.load(calibration) if calibration else None
        settings = {
            **{"keep": keep, "facets": facets, "method": method, "device": device, "workers": workers},
            **{"fields": terminal.split(field), "page_key": terminal.split(page_key), "skip_payload": skipped},
            **{"sequence": sequence, "calibration": tokens, "model": model},
            **{"dimensions": dimensions, "per_page": per_page, "storage": storage},
        }
    with _opened(database, collection, as_json, **settings) as (migration, results):
        if dry_run:
            results.append(migration.dry_run(rebuild=rebuild, rate=rate, park_originals=park_originals))
            return
        report = migration.migrate(
            rebuild=rebuild,
            cutover=cutover,
            rate=rate,
            ray=ray,
            recall=recall,
            park_originals=park_originals,
            **_checks(migration, skip_bad, queries, min_agreement, tokens.model if tokens else model),
        )
        results += [report, migration.status()]


@commands.command()
def status(database: Database, collection: Name, as_json: Json = False) -> None:
    """Show a collection's state, counts, bytes and settings."""
    with _opened(database, collection, as_json) as (migration, results):
        results.append(migration.status())


@commands.command()
def verify(
    database: Database,
    collection: Name,
    repair: Repair = False,
    skip_bad: SkipBad = False,
    queries: Queries = None,
    min_agreement: MinAgreement = None,
    as_json: Json = False,
) -> None:
    """Compare every page with its facets, by content."""
    with _opened(database, collection, as_json) as (migration, results):
        if not (report := migration.verify(repair=repair, **_checks(migration, skip_bad, queries, min_agreement))).ok:
            raise VerificationError(collection, "did not pass", report)
        results.append(report)


@commands.command()
def cutover(
    database: Database,
    collection: Name,
    repair: Repair = False,
    skip_bad: SkipBad = False,
    queries: Queries = None,
    min_agreement: MinAgreement = None,
    recall: Recall = 0.98,
    park_originals: Park = False,
    as_json: Json = False,
) -> None:
    """Verify, tune, and then let searches use the facets."""
    with _opened(database, collection, as_json) as (migration, results):
        checks = _checks(migration, skip_bad, queries, min_agreement)
        report = migration.cutover(repair=repair, recall=recall, park_originals=park_originals, **checks)
        results += [report, migration.status()]


@commands.command()
def tune(
    database: Database,
    collection: Name,
    queries: Queries = None,
    recall: Recall = 0.98,
    condition: Annotated[str | None, Option("--filter", help="Qdrant's JSON, a Milvus expression, or a dict.")] = None,
    model: Annotated[str | None, Option(help="The model, to encode --queries or else the bundled ones.")] = None,
    rate: Annotated[float | None, Option(help="The most searches to make in a second.")] = None,
    report: Annotated[Path | None, Option(dir_okay=False, help="An HTML file to write.")] = None,
    as_json: Json = False,
) -> None:
    """Measure recall against exact search, and store the cheapest depths that meet a target."""
    with _opened(database, collection, as_json, model=model) as (migration, results):
        if report:
            from magic_vdb.evaluation.report import tuning_html

            report.parent.mkdir(parents=True, exist_ok=True)
        tuning = migration.tune(_encoded(migration, queries, model), recall=recall, filter=condition, rate=rate)
        if report:
            report.write_text(tuning_html(asdict(tuning)), "utf-8", errors="replace")
        results.append(tuning)


@commands.command()
def rollback(database: Database, collection: Name, as_json: Json = False) -> None:
    """Send searches back to the originals."""
    with _opened(database, collection, as_json) as (migration, results):
        migration.rollback()
        results.append(migration.status())


@commands.command()
def remove(database: Database, collection: Name, as_json: Json = False) -> None:
    """Take away all that magic-vdb added to a collection."""
    with _opened(database, collection, as_json) as (migration, results):
        migration.remove()
        results.append(migration.status())


@commands.command()
def finalize(
    database: Database,
    collection: Name,
    yes: Annotated[bool, Option("--yes", help="Confirm that the originals are to be deleted.")] = False,
    drop_row_keys: Annotated[
        bool, Option("--drop-row-keys", help="Accept the loss of the primary keys that you gave to rows of patches.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete the originals and keep the facets alone. This cannot be undone."""
    with terminal.plain_errors(as_json):
        if not yes:
            raise SettingsError(f"this deletes the original vectors of {collection!r} for good: confirm with --yes")
    with _opened(database, collection, as_json) as (migration, results):
        results += filter(None, [migration.finalize(drop_row_keys=drop_row_keys), migration.status()])


@contextmanager
def _opened(
    database: str, collection: str, as_json: bool, **settings: Any
) -> Iterator[tuple["magic_vdb.Migration", list[Any]]]:
    """Yields a list for the command's results, which are shown once the progress bars are done."""
    from magic_vdb.cli.results import facts
    from magic_vdb.migration import Tuning

    results: list[Any] = []
    failure = None
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        try:
            with magic_vdb.Migration(database, collection, progress=progress, **settings) as migration:
                yield migration, results
        except VerificationError as error:
            failure, results = str(error), [error.report]
    if results and isinstance(results[0], Tuning) and not results[0].ok:
        failure = f"{collection!r} was not tuned: {results[0].shortfall}"
    if as_json:
        merged = {name: value for result in results for name, value in asdict(result).items()}
        terminal.print_json({"ok": not failure, **merged, **({"error": failure} if failure else {})})
    else:
        terminal.print_facts({label: value for result in results for label, value in facts(result).items()})
    if failure:
        typer.echo(f"error: {failure}", err=True)
        raise typer.Exit(1)


def _checks(
    migration: "magic_vdb.Migration",
    skip_bad: bool,
    queries: Path | None,
    min_agreement: float | None,
    recorded: str | None = None,
) -> dict[str, Any]:
    return {"skip_bad": skip_bad, "queries": _encoded(migration, queries, recorded), "min_agreement": min_agreement}


def _encoded(migration: "magic_vdb.Migration", queries: Path | None, given: str | None) -> list[Any] | None:
    from magic_vdb.documents import queries as files
    from magic_vdb.encoders.model import Model

    asked, model = files.read(queries) if queries else [], Model(given)
    if any(query.vectors is None for query in asked):
        status = migration.status()
        model.adopt(status.settings.get("model"), repr(status.collection))
        if not model.name:
            raise SettingsError("no model is recorded to encode these queries with: give them as npz or safetensors")
    return files.encoded(asked, model.queries) or None
