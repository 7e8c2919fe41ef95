"""Sample pages and queries, and a calibration from them."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from magic_vdb.calibration import Calibration
from magic_vdb.documents import files, queries, vectors
from magic_vdb.documents.queries import Query
from magic_vdb.encoders.model import Model
from magic_vdb.errors import FileError, SettingsError
from magic_vdb.library.passages import passages
from magic_vdb.pages import Matrix, clean, unpadded
from magic_vdb.store import Catalog, Collection, Counters, Database, HookOptions
from magic_vdb.store.faceting import fault
from magic_vdb.store.pipeline import span_size

_STRATIFIED_QUERIES = 1024
"""About as many as a calibration takes tokens from."""


def calibrate(strata: Sequence[list[Query]], pages: Sequence[Any], model: Model) -> Calibration:
    """Each stratum gets an equal share of the queries, or all that it has. With none, the bundled ones are used."""
    rng, chosen, room = random.Random(0), list[Query](), _STRATIFIED_QUERIES * (1 if len(strata) > 1 else 4)
    ordered = sorted(strata or [queries.bundled()], key=len)
    for index, stratum in enumerate(ordered):
        chosen += rng.sample(stratum, min(len(stratum), (room - len(chosen)) // (len(ordered) - index)))
    encoded = queries.encoded(chosen, model.queries)
    model.progress("Calibrating", 0, None)
    calibration = Calibration.build(encoded, list(pages) * (2 if len(pages) == 1 else 1), model=model.name)
    model.progress("Calibrating", 1, 1)
    return calibration


def from_files(paths: Sequence[Path], model: Model, count: int, *, strict: bool = True) -> list[Matrix]:
    """Encoded pages, spread over the files. Unless `strict`, files that cannot be read are left out."""
    rng = random.Random(0)
    arrays = [path for path in paths if path.suffix.lower() in vectors.SUFFIXES]
    pages = [clean(page, f"page {at} of {path}") for path in arrays for at, page in enumerate(vectors.read(path))]
    if documents := [path for path in paths if path not in arrays]:
        found = files.walk(documents)
        share = -(-count // len(found))

        def contents(path: Path) -> Iterator[Any]:
            with suppress(*() if strict else (FileError, OSError)):
                yield from (passage.content for passage in islice(passages(path, model.encoder), share))

        shuffled = chain.from_iterable(map(contents, rng.sample(found, len(found))))
        pages += model.pages(islice(shuffled, count), None)
    return rng.sample(pages, min(count, len(pages)))


def from_collection(database: Database, name: str, options: HookOptions, model: Model, count: int) -> dict[Any, Matrix]:
    """The first original pages of a collection, compressed or not, by id, as its metric scores them."""
    server = database.server
    if (source := server.resolve(name)) is None:
        raise SettingsError(f"there is no collection {name!r}")
    source, collection = server.inspect(source), Catalog(options, advise=False).find(server, name, writing=False)
    if collection is None:
        if (manifest := options.manifest(source)) is None:
            raise SettingsError(f"{name!r} has no multivector field. If it has a row for each patch, give --page-key")
        collection = Collection(source, source, manifest, options, Counters())
    if not collection.manifest.keep_originals:
        raise SettingsError(f"{name!r} holds facets alone, so there are no original pages to sample")
    model.adopt(collection.manifest.model, repr(name))
    fields = collection.manifest.fields
    field = next((path for path in fields if path in (options.fields or ())), next(iter(fields)))
    store, pages = server.store(collection), {}
    for span in store.spans("originals", span_size(collection.manifest)):
        for page in store.within(span).read("originals", span.ids, vectors=True).values():
            if field in page.vectors and not fault(page):
                pages[page.id] = fields[field].as_scored(unpadded(page.vectors[field]))
        model.progress("Reading pages", min(len(pages), count), count)
        if len(pages) >= count:
            break
    return dict(islice(pages.items(), count))
