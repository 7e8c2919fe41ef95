"""The commands that learn from queries: calibrate, evaluate and drift."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from magic_vdb.cli import terminal
from magic_vdb.cli.options import (
    DB_HELP,
    METHODS_HELP,
    BatchSize,
    CalibrationFile,
    Device,
    Dimensions,
    Fields,
    Json,
    ModelName,
    PageKey,
    QueryFiles,
    Resolution,
)
from magic_vdb.errors import SettingsError

if TYPE_CHECKING:
    from magic_vdb.encoders.model import Model

commands = typer.Typer()

Pages = Annotated[list[Path] | None, Option(help="Sample pages: documents, files of vectors, or folders. Repeatable.")]
Db = Annotated[str | None, Option(help=f"To take pages from a collection: {DB_HELP}")]
Name = Annotated[str | None, Option(help="That collection's name.")]
Sample = Annotated[int, Option(min=2, help="The most pages to take.")]

_KEEPS = 0.1, 0.05, 0.02, 0.01
_METHODS = "ward", "magic", "fit"


@commands.command()
def calibrate(
    output: Annotated[Path, Argument(dir_okay=False, help="The file to write.")] = Path("calibration.safetensors"),
    model: ModelName = None,
    queries: QueryFiles = None,
    pages: Pages = None,
    db: Db = None,
    collection: Name = None,
    field: Fields = None,
    page_key: PageKey = None,
    sample: Annotated[
        int | None, Option(min=2, help="The most pages to take. Default: 2,000, or 100 to encode.")
    ] = None,
    device: Device = None,
    batch_size: BatchSize = 8,
    resolution: Resolution = None,
    as_json: Json = False,
) -> None:
    """Learn what queries look like. Without --queries, it goes by a bundled, model-written set, or by the pages."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb import Calibration
        from magic_vdb.documents import samples
        from magic_vdb.documents.queries import read as read_queries
        from magic_vdb.encoders.model import Model

        if output.exists():
            Calibration.load(output)  # Only a calibration is overwritten.
        output.parent.mkdir(parents=True, exist_ok=True)
        encoder, strata = Model(model, device, batch_size, resolution, progress), list(map(read_queries, queries or ()))
        is_encoded = all(map(samples.holds_vectors, pages or ()))
        found = _pages(encoder, pages, db, collection, field, page_key, sample or (2000 if is_encoded else 100))
        calibration = samples.calibrate(strata, list(found.values()), encoder)
        calibration.save(output)
    facts = {"file": str(output), "model": calibration.model, "pages": len(found), "method": calibration.method}
    if as_json:
        terminal.print_json(facts | {"scores": calibration.scores, "fingerprint": calibration.fingerprint})
    else:
        terminal.print_facts(facts | {"order kept": ", ".join(f"{m} {s:.3f}" for m, s in calibration.scores.items())})


@commands.command()
def evaluate(
    dataset: Annotated[Path | None, Argument(exists=True, help="A BEIR folder, or ViDoRe's parquet files.")] = None,
    model: ModelName = None,
    queries: Annotated[list[Path] | None, Option(help="Queries to score on, if there is no labelled set.")] = None,
    calibration: CalibrationFile = None,
    method: Annotated[list[str] | None, Option(help=f"{METHODS_HELP} Default: ward,magic,fit.")] = None,
    keep: Annotated[list[str] | None, Option(help="Repeatable, or with commas. Default: 0.1,0.05,0.02,0.01.")] = None,
    dimensions: Dimensions = None,
    per_page: Annotated[bool, Option("--per-page", help="Also spend each budget as a mean, page by page.")] = False,
    k: Annotated[int, Option("--k", "-k", min=1, help="The depth of nDCG, recall and agreement.")] = 5,
    target: Annotated[float, Option(min=0, max=1, help="The share of exact search's quality to keep.")] = 0.98,
    report: Annotated[Path | None, Option(dir_okay=False, help="An HTML file to write.")] = None,
    split: Annotated[str, Option(help="Which labels of a BEIR folder to score on.")] = "test",
    pages: Pages = None,
    db: Db = None,
    collection: Name = None,
    field: Fields = None,
    page_key: PageKey = None,
    sample: Sample = 2000,
    device: Device = None,
    batch_size: BatchSize = 8,
    resolution: Resolution = None,
    as_json: Json = False,
) -> None:
    """Measure what each method and budget costs, on a labelled set or on your own pages."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb import Calibration
        from magic_vdb.compression import Compressor, CompressorSettings, methods
        from magic_vdb.documents import queries as query_files
        from magic_vdb.documents import samples
        from magic_vdb.encoders.model import Model
        from magic_vdb.evaluation import sweep, trial

        if report:
            from magic_vdb.evaluation.report import html

            report.parent.mkdir(parents=True, exist_ok=True)
        grid: list[Any] = [
            {"method": chosen, "keep": share, "dimensions": dimensions or None}
            for chosen in map(methods.chosen, terminal.split(method) or _METHODS)
            for share in terminal.split(keep) or ((1,) if chosen.sizes_itself else _KEEPS)
        ]
        wanted = [CompressorSettings(**settings) for settings in grid]
        encoder, tokens = (
            Model(model, device, batch_size, resolution, progress),
            calibration and Calibration.load(calibration),
        )
        encoder.adopt(tokens.model if tokens else None, str(calibration))
        encoder.needs = {hint for settings in wanted for hint in settings.method.needs}
        if dataset and (queries or pages or db):
            raise SettingsError("give either a labelled set, or --pages, or --db and --collection")
        if dataset:
            data = trial.labelled(dataset, encoder, split)
        else:
            asked = [
                replace(q, facts={**q.facts, "file": path.name})
                for path in queries or ()
                for q in query_files.read(path)
            ]
            found = _pages(encoder, pages, db, collection, field, page_key, sample)
            data = trial.unlabelled(collection or "your pages", found, asked, encoder, is_calibrated=bool(tokens))
        if not tokens and any(settings.method.calibrated for settings in wanted):
            tokens = samples.calibrate([list(data.training)] if data.training else [], data.pages, encoder)
        compressors = [Compressor(tokens or None, **dict(settings)) for settings in wanted]
        if per_page:
            compressors += [one.balanced(data.pages) for one in compressors if not one.settings.method.sizes_itself]
        result = sweep.evaluate(data, compressors, k, encoder.name, progress)
        if report:
            report.write_text(html(result, target), "utf-8", errors="replace")

    choices = {mode: result.smallest(target, rescored=mode == "rescored") for mode in ("rescored", "alone")}
    if as_json:
        chosen = {mode: setup and {"method": setup.method, "keep": setup.keep} for mode, setup in choices.items()}
        terminal.print_json({**asdict(result), "target": target, "smallest": chosen, "doubt": result.doubt or None})
    else:
        from magic_vdb.cli.results import show_evaluation

        show_evaluation(result, target, choices)


@commands.command()
def drift(
    calibration: Annotated[Path, Argument(help="The calibration in use.")],
    queries: Annotated[list[Path], Option(help="Recent queries, as for calibrate. Repeatable.")],
    keep: Annotated[float, Option(help="The budget in use.")] = 0.1,
    pages: Pages = None,
    db: Db = None,
    collection: Name = None,
    field: Fields = None,
    page_key: PageKey = None,
    sample: Sample = 200,
    model: ModelName = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Compare recent queries with a calibration, and say whether a new one would do better."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb import Calibration, Compressor
        from magic_vdb.documents import queries as query_files
        from magic_vdb.encoders.model import Model
        from magic_vdb.evaluation.drift import drift as measure

        tokens, encoder = Calibration.load(calibration), Model(model, device, progress=progress)
        encoder.adopt(tokens.model, str(calibration))
        settings, asked = (
            Compressor(tokens, keep=keep).settings,
            [q for path in queries for q in query_files.read(path)],
        )
        found = _pages(encoder, pages, db, collection, field, page_key, sample)
        result = measure(tokens, query_files.encoded(asked, encoder.queries), list(found.values()), settings)
    if as_json:
        terminal.print_json(asdict(result))
        return
    gain = result.gain
    terminal.print_facts(
        {
            "familiarity": f"{result.familiarity:.3f}, against {result.usual_familiarity:.3f} for its own queries",
            "order kept": f"{result.quality.mean:.3f} now, {result.rebuilt_quality.mean:.3f} if calibrated again",
            "gain": f"{gain.mean:+.3f} (95%: {gain.low:+.3f} to {gain.high:+.3f})",
            "verdict": "rebuilding would help: calibrate on these queries, and run `magic-vdb migrate --rebuild`"
            if result.rebuild
            else "rebuilding would not help measurably",
        }
    )


def _pages(
    model: "Model",
    paths: list[Path] | None,
    db: str | None,
    collection: str | None,
    fields: list[str] | None,
    page_key: list[str] | None,
    count: int,
) -> dict[Any, Any]:
    from magic_vdb.connector.database import open_database
    from magic_vdb.connector.options import HookOptions
    from magic_vdb.documents import samples

    if paths and not (db or collection):
        found = samples.from_files(paths, model, count)
    elif db and collection and not paths:
        own = {"page_key": terminal.split(page_key)} if page_key else {}
        options = HookOptions(fields=tuple(fields) if fields else None, own=own)
        with closing(open_database(db)) as database:
            found = samples.from_collection(database, collection, options, model, count)
    else:
        raise SettingsError("sample pages are needed: give either --pages, or --db and --collection")
    if not found:
        raise SettingsError("there are no pages there")
    return found
