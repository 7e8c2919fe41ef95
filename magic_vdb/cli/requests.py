"""The command for someone who searches from another language: request."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from magic_vdb.cli import terminal
from magic_vdb.cli.migrating import Database, Name
from magic_vdb.cli.options import Json
from magic_vdb.errors import SettingsError

commands = typer.Typer()


@commands.command()
def request(
    database: Database,
    collection: Name,
    limit: Annotated[int, Option(min=1, help="How many hits it is to give.")] = 10,
    field: Annotated[str | None, Option(help="The field to search, where several are compressed.")] = None,
    condition: Annotated[str | None, Option("--filter", help="A filter, as Qdrant's JSON.")] = None,
    query: Annotated[Path | None, Option(help="A file with one encoded query, in place of the placeholders.")] = None,
    save_calibration: Annotated[Path | None, Option(dir_okay=False, help="Write its calibration here.")] = None,
    as_json: Json = False,
) -> None:
    """Print the JSON that a hooked client sends to Qdrant for a search, with $QUERY and $SUMMARY for its vectors."""
    with terminal.plain_errors(as_json):
        from magic_vdb import Calibration
        from magic_vdb.connector.database import SearchesInOneRequest, open_database
        from magic_vdb.documents import indexing, vectors
        from magic_vdb.encoders.model import Model

        asked = vectors.read(query) if query else [None]
        if len(asked) != 1:
            raise SettingsError(f"--query takes one query, and {query} has {len(asked):,}")
        with closing(open_database(database)) as opened:
            if not isinstance(opened, SearchesInOneRequest):
                raise SettingsError("only a Qdrant server takes all the stages of a search as one request")
            if (target := indexing.opened(opened, collection, Model(None))) is None:
                raise SettingsError(f"there is no collection {collection!r}")
            if len(chosen := [name for name in target.manifest.fields if field in (None, name)]) != 1:
                raise SettingsError(f"--field must be one of {list(target.manifest.fields)}")
            body = opened.request(target, chosen[0], asked[0], limit, condition)
            if save_calibration:
                if (calibration := target.calibration(opened)) is None:
                    raise SettingsError(
                        f"{collection!r} has no calibration: its $SUMMARY is the query's mean direction"
                    )
                if save_calibration.exists():
                    Calibration.load(save_calibration)  # Only a calibration is overwritten.
                calibration.save(save_calibration)
    terminal.print_json(body)
