"""Commands and their options. A command imports its work when it runs, which keeps `--help` quick."""

import io
import os
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from magic_vdb.cli import documents, importing, measuring, migrating, requests, terminal
from magic_vdb.cli.options import Json

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_show_locals=False)
for group in (documents, importing, measuring, migrating, requests):
    app.add_typer(group.commands)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"magic-vdb {version('magic-vdb')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Compress late-interaction multivectors on their way into a vector database."""
    # Both print alarming notes about things that they handle: spare weights, and a connection that was idle.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # A snippet may have signs that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


@app.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(exists=True, file_okay=False, help="Your .txt, .md and .rst files. Default: Python's manual."),
    ] = None,
    keep: Annotated[float, typer.Option(help="The share of vectors to keep.")] = 0.1,
    pages: Annotated[int, typer.Option(min=10, help="The most pages to search.")] = 4000,
    model: Annotated[str, typer.Option(help="A multi-vector model's hub name or folder.")] = "colbert-ir/colbertv2.0",
    as_json: Json = False,
) -> None:
    """Encode real text, and compare exact search, Qdrant's recipe and magic-vdb on Qdrant's engine."""
    with terminal.plain_errors(as_json), terminal.progress() as progress:
        from magic_vdb.cli import demo as demo_work

        report = demo_work.run(folder, model, keep, pages, progress)
    if as_json:
        terminal.print_json(asdict(report))
    else:
        demo_work.show(report, Console())
