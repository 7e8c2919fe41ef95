"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

DB_HELP = "KIND:LOCATION, such as qdrant-edge:./store, qdrant:http://localhost:6333 or milvus:./pages.db."

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Db = Annotated[str, Option(help=DB_HELP)]
Name = Annotated[str, Option("--collection", help="The collection's name.")]
ModelName = Annotated[str | None, Option("--model", help="A hub name or a folder. Default: the one that is recorded.")]
Device = Annotated[str | None, Option(help="A torch device for the model. Default: the best one at hand.")]
BatchSize = Annotated[int, Option(min=1, help="Inputs for each forward pass.")]
Resolution = Annotated[int | None, Option(min=64, max=8192, help="Visual models: a page's longer side. Default: 1600.")]
CalibrationFile = Annotated[Path | None, Option(help="A file from `magic-vdb calibrate`.")]
QueryFiles = Annotated[
    list[Path] | None,
    Option(help="Queries to calibrate on: txt, CSV, JSONL, or vectors. Each file gets an equal share."),
]
PageKey = Annotated[list[str] | None, Option(help="Milvus: the column that names a row's page. Repeatable.")]
Fields = Annotated[list[str] | None, Option(help="A field that holds pages, where there are several.")]

METHODS_HELP = "fit, magic, ward, kmeans, runs, chunk, rows, prune, prune-merge, or a variant such as rows:columns."
MethodName = Annotated[str | None, Option(help=f"{METHODS_HELP} Default: the calibration's best, or ward.")]
Dimensions = Annotated[int | None, Option(min=0, help="Matryoshka models: how many leading dimensions to keep.")]
Keep = Annotated[float | None, Option(help="The share of vectors to keep. Default: 0.1.")]
KeepOriginals = Annotated[bool, Option(help="Keep the full vectors too, for exact scores.")]
PerPage = Annotated[bool | None, Option(help="Make the budget a mean, spent on the pages that need it most.")]
StoragePreset = Annotated[
    str | None,
    Option(help="float32, float16, int8, 4bit, pq or binary; may end in +hnsw or +ivf. Default: float16, if it can."),
]
