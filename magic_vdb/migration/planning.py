"""Decide a migration's manifest from what the user asked for and what is already stored."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor, methods
from magic_vdb.errors import MigrationError, SettingsError
from magic_vdb.migration.target import Target
from magic_vdb.store import Collection, Counters, Description, HookOptions, Manifest, faceting
from magic_vdb.store.pipeline import span_size
from magic_vdb.store.storage import Storage

_OF_HOOKS = ("fields", "page_key", "sequence", "skip_payload", "storage")
SHAPE = (*_OF_HOOKS, "dimensions")
"""A change to one of these needs another facet collection."""

_CHECKED_ON = 8
_PRICED_ON = 256
"""The pages on which budgets for each page meet their mean."""


def options(
    given: Mapping[str, Any], stored: Manifest | None, calibration: Calibration | None, rebuild: bool
) -> HookOptions:
    """Whatever is None in `given` stays as it is stored. `calibration` is the stored one."""
    asked = {name: value for name, value in given.items() if value is not None and name != "per_page"}
    shape = {name: asked.pop(name) for name in _OF_HOOKS if name in asked}
    if stored:
        shape = {name: getattr(stored, name) for name in _OF_HOOKS} | {"fields": tuple(stored.fields)} | shape
        shape["storage"] = Storage.named(shape["storage"]).otherwise(stored.storage.precision or "float32")
        # A method that sizes itself has a ceiling at most, and another's budget would be a tight one.
        method = methods.chosen(asked.get("method", stored.compressor.method))
        if (
            "keep" not in asked
            and "facets" not in asked
            and method.sizes_itself == stored.compressor.method.sizes_itself
        ):
            asked |= {"keep": stored.compressor.keep, "facets": stored.compressor.facets}
        asked.setdefault("dimensions", stored.compressor.dimensions)
        new = asked.setdefault("calibration", calibration)
        same_tokens = new is calibration or new.fingerprint == stored.calibration
        # A name alone resumes with the stored settings, and rebuilds with today's.
        resumes = asked.get("method") == stored.compressor.method.label and not rebuild
        if resumes or ("method" not in asked and same_tokens):
            asked["method"] = stored.compressor.method
    asked["dimensions"] = asked.get("dimensions") or None
    return HookOptions(compressor=Compressor(**asked), **shape)


def manifest(source: Description, chosen: HookOptions) -> Manifest:
    if source.takes_any_key:  # Here the user has named the collection, so a key need not be declared to be meant.
        source = replace(source, columns=source.columns | {*chosen.page_key, *filter(None, [chosen.sequence])})
    if planned := chosen.manifest(source):
        return planned.but(state="building")
    if chosen.fields and chosen.candidates(source):
        raise SettingsError(f"fields must be among {sorted(chosen.candidates(source))}, got {list(chosen.fields)}")
    if source.vectors:
        raise SettingsError(
            f"{source.name!r} has no struct array of vectors. If it has a row for each patch, --page-key must name "
            f"the column that says which page a row is of, among {sorted(source.columns)}"
        )
    raise SettingsError(f"{source.name!r} has no multivector field to compress")


def balanced(
    target: Target, source: Description, wanted: Manifest, stored: Manifest | None, asked: bool | None
) -> Manifest:
    """With budgets for each page, if they are `asked` for or, without a word on that, stored."""
    before = stored.compressor if stored and stored.compressor.per_page else None
    if not (before and not wanted.compressor.method.sizes_itself if asked is None else asked):
        return wanted
    # A second sample would give a slightly different price, and so count as other settings.
    if before and before.model_copy(update={"per_page": None}) == wanted.compressor:
        return wanted.but(compressor=before)
    store, size = target.server.store(unbuilt(target, source, wanted)), span_size(wanted)
    ids = store.sample(_PRICED_ON)
    runs = (store.read("originals", ids[start : start + size], vectors=True) for start in range(0, len(ids), size))
    usable = (page for run in runs for page in run.values() if not faceting.fault(page, wanted))
    sample = [faceting.source(page, field, wanted) for page in usable for field in page.vectors]
    return wanted.but(compressor=target.options.compressor.balanced(sample).settings)


def unbuilt(target: Target, source: Description, wanted: Manifest) -> Collection:
    """A collection whose originals can be read before it has facets."""
    return Collection(source, source, wanted, target.options, Counters())


def check_key(target: Target, source: Description, wanted: Manifest) -> None:
    """A key that the schema does not declare may be dynamic, or misspelled."""
    if not source.columns.issuperset(wanted.page_key):
        store = target.server.store(unbuilt(target, source, wanted))
        if store.count("originals") and not store.sample(1):
            raise SettingsError(f"the rows of {source.name!r} have no integer or string in {list(wanted.page_key)}")


def check_sample(target: Target, source: Description, wanted: Manifest) -> None:
    """Settings that suit none of the first pages, as without hints, would only cost the facets that there are."""
    if not (wanted.compressor.method.needs or any(field.metric != "cosine" for field in wanted.fields.values())):
        return
    store = target.server.store(unbuilt(target, source, wanted))
    pages = store.read("originals", store.sample(_CHECKED_ON), vectors=True).values()
    plain = wanted.but(compressor=Compressor().settings, storage=Storage(precision="float32"))
    causes = [faceting.fault(page, wanted) for page in pages if page.vectors and not faceting.fault(page, plain)]
    if causes and all(causes):
        raise SettingsError(f"{source.name!r} was not changed, as each of its first pages {causes[0]}")


def changes(stored: Manifest, wanted: Manifest) -> dict[str, tuple[Any, Any]]:
    before, after = _settings(stored), _settings(wanted)
    return {name: (before[name], after[name]) for name in before if before[name] != after[name]}


def refuse(name: str, changed: Mapping[str, tuple[Any, Any]]) -> MigrationError:
    listed = "; ".join(f"{setting} is {before}, not {after}" for setting, (before, after) in changed.items())
    return MigrationError(f"{name!r} has facets with other settings: {listed}. To make them again, pass --rebuild")


def _settings(manifest: Manifest) -> dict[str, Any]:
    dumped = manifest.model_dump()
    return {**dumped["compressor"], "calibration": manifest.calibration, **{name: dumped[name] for name in _OF_HOOKS}}
