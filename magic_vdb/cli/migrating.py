"""The commands that work on an existing collection."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal
from typer import Argument, Option

from magic_vdb import Calibration, Migration, SettingsError, VerificationError
from magic_vdb.cli import terminal, vectors
from magic_vdb.cli.terminal import Json
from magic_vdb.migration import Estimate, Status, Verification

commands = typer.Typer()

Database = Annotated[
    str, Argument(metavar="DB", help="KIND:LOCATION, as qdrant:http://localhost:6333 or milvus:./x.db.")
]
Name = Annotated[str, Argument(metavar="COLLECTION")]
Repair = Annotated[bool, Option("--repair", help="Mend the differences, from the originals.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Accept that bad source pages get no facets.")]
Queries = Annotated[Path | None, Option(help="Encoded queries (npz, npy, safetensors) to measure agreement on.")]
MinAgreement = Annotated[float | None, Option(help="The least share of exact search's top 10 to accept.")]
Alias = Annotated[str | None, Option(help="A read alias to move, for readers without the hook. It is remembered.")]
Park = Annotated[bool, Option("--park-originals", help="Move the originals to disk, and drop their index.")]

_SHOWN_IDS = 20


@commands.command()
def migrate(
    database: Database,
    collection: Name,
    keep: Annotated[float | None, Option(help="The share of vectors to keep. Default: as stored, or 0.1.")] = None,
    facets: Annotated[int | None, Option(help="A fixed number of facets for each page, in place of --keep.")] = None,
    calibration: Annotated[Path | None, Option(help="A calibration file. Without one, the method is ward.")] = None,
    method: Annotated[str | None, Option(help="Default: the one that the calibration measured as best.")] = None,
    field: Annotated[list[str] | None, Option(help="A field to compress, where there are several.")] = None,
    page_key: Annotated[
        list[str] | None, Option(help="Milvus: the column that names a row's page. Repeatable.")
    ] = None,
    sequence: Annotated[str | None, Option(help="Milvus: the column that numbers a page's rows.")] = None,
    skip_payload: Annotated[list[str] | None, Option(help="A bulky payload key to leave out, or '' for none.")] = None,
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
    alias: Alias = None,
    park_originals: Park = False,
    as_json: Json = False,
) -> None:
    """Build a collection's facets, verify them and cut over. Run it again to resume."""
    skipped = list(filter(None, skip_payload)) if skip_payload else None
    with terminal.plain_errors(as_json):
        settings = {
            **{"keep": keep, "facets": facets, "method": method, "device": device, "workers": workers},
            **{"fields": _split(field), "page_key": _split(page_key), "skip_payload": skipped},
            **{"sequence": sequence, "calibration": calibration and Calibration.load(calibration)},
        }
    with _opened(database, collection, as_json, **settings) as (migration, results):
        if dry_run:
            results.append(migration.dry_run(rebuild=rebuild, rate=rate))
            return
        report = migration.migrate(
            rebuild=rebuild,
            cutover=cutover,
            rate=rate,
            ray=ray,
            alias=alias,
            park_originals=park_originals,
            **_checks(skip_bad, queries, min_agreement),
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
        if not (report := migration.verify(repair=repair, **_checks(skip_bad, queries, min_agreement))).ok:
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
    alias: Alias = None,
    park_originals: Park = False,
    as_json: Json = False,
) -> None:
    """Verify, and then let searches use the facets."""
    with _opened(database, collection, as_json) as (migration, results):
        checks = _checks(skip_bad, queries, min_agreement)
        report = migration.cutover(repair=repair, alias=alias, park_originals=park_originals, **checks)
        results += [report, migration.status()]


@commands.command()
def rollback(database: Database, collection: Name, alias: Alias = None, as_json: Json = False) -> None:
    """Send searches back to the originals."""
    with _opened(database, collection, as_json) as (migration, results):
        migration.rollback(alias=alias)
        results.append(migration.status())


@commands.command()
def finalize(
    database: Database,
    collection: Name,
    yes: Annotated[bool, Option("--yes", help="Confirm that the originals are to be deleted.")] = False,
    as_json: Json = False,
) -> None:
    """Delete the originals and keep the facets alone. This cannot be undone."""
    with terminal.plain_errors(as_json):
        if not yes:
            raise SettingsError(f"this deletes the original vectors of {collection!r} for good: confirm with --yes")
    with _opened(database, collection, as_json) as (migration, results):
        results += filter(None, [migration.finalize(), migration.status()])


@contextmanager
def _opened(database: str, collection: str, as_json: bool, **settings: Any) -> Iterator[tuple[Migration, list[Any]]]:
    """Yields a list for the command's results, which are shown once the progress bars are done."""
    results: list[Any] = []
    failure = None
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        try:
            with Migration(database, collection, progress=progress, **settings) as migration:
                yield migration, results
        except VerificationError as error:
            failure, results = str(error), [error.report]
    if as_json:
        merged = {name: value for result in results for name, value in asdict(result).items()}
        terminal.print_json({"ok": not failure, **merged, **({"error": failure} if failure else {})})
    else:
        terminal.print_facts({label: value for result in results for label, value in _facts(result).items()})
    if failure:
        typer.echo(f"error: {failure}", err=True)
        raise typer.Exit(1)


def _checks(skip_bad: bool, queries: Path | None, min_agreement: float | None) -> dict[str, Any]:
    return {"skip_bad": skip_bad, "queries": queries and vectors.read(queries), "min_agreement": min_agreement}


def _split(names: list[str] | None) -> list[str] | None:
    return [name.strip() for given in names for name in given.split(",")] if names else None


def _facts(result: Estimate | Status | Verification) -> dict[str, Any]:
    if isinstance(result, Status):
        holdings = {"originals": result.originals, "facets": result.facets}
        return {
            "state": result.state + (f", with `{result.running}` running" if result.running else ""),
            "checkpoint": result.checkpoint and f"{result.checkpoint:,} pages",
            **{
                side: held and f"{held.pages:,} pages, about {held.vectors:,} vectors and {decimal(held.bytes)}"
                for side, held in holdings.items()
            },
            "layout": result.layout,
            **_settings(result.settings),
            "read alias": result.alias,
            "parked": "the originals are on disk, without their index" if result.parked else None,
        }
    bad = "\n".join(f"page {page!r} {cause}" for page, cause in result.bad[:_SHOWN_IDS]) or None
    if isinstance(result, Estimate):
        return {
            "layout found": result.layout,
            "target": "\n".join([result.target, *(f"{name}: {kind}" for name, kind in result.target_schema.items())]),
            **_settings(result.settings),
            "pages": f"{result.pages:,}, of which {result.sampled} were sampled",
            "vectors": f"{result.patches:,} before, {result.facets:,} facets after",
            "memory": f"{decimal(result.memory_before)} before, "
            f"{decimal(result.memory_after)} with the originals on disk",
            "disk": f"{decimal(result.disk_before)} before, {decimal(result.disk_after)} after, "
            f"{decimal(result.disk_finalized)} once finalized",
            "expected time": timedelta(seconds=round(result.seconds)),
            "bad pages": bad,
        }
    found = {kind: getattr(result, kind) for kind in ("missing", "extra", "stale", "payload", "repaired")}
    agreements = {"agreement": result.agreement, "on facets alone": result.agreement_alone}
    return {
        "verified": f"{result.pages:,} pages",
        **{kind: f"{len(ids):,}: {ids[:_SHOWN_IDS]}" for kind, ids in found.items() if ids},
        f"{len(result.bad):,} bad": bad,
        **{
            label: share and f"{share.mean:.1%} of exact search's top 10 (95%: {share.low:.1%} to {share.high:.1%})"
            for label, share in agreements.items()
        },
    }


def _settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    fields = (
        f"{name or '(unnamed)'}: {field['dim']}, {field['metric']}"
        for name, field in settings.get("fields", {}).items()
    )
    shown = {**settings, "fields": "\n".join(fields) or None}
    return {
        "facets a page" if name == "facets" else name.replace("_", " "): ", ".join(value)
        if isinstance(value, list)
        else value
        for name, value in shown.items()
    }
