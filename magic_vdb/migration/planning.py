"""Decide a migration's manifest from what the user asked for and what is already stored."""

from dataclasses import dataclass
from typing import Any

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor, methods
from magic_vdb.connector import deriving
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.description import Description
from magic_vdb.connector.options import HookOptions, method_for, too_short
from magic_vdb.connector.sampling import sample_pages
from magic_vdb.errors import MigrationError, SettingsError
from magic_vdb.formats.manifest import Manifest
from magic_vdb.formats.storage import Storage
from magic_vdb.migration.calibrating import calibrated
from magic_vdb.migration.target import Target

_CHECKED_ON = 16
_PRICED_ON = 256
"""The pages on which budgets for each page meet their mean."""


@dataclass(frozen=True)
class Asked:
    """Only what the user gave. Whatever is left out stays as it is stored."""

    of_compressor: dict[str, Any]
    of_hooks: dict[str, Any]
    per_page: bool | None
    model: str | None


def plan(target: Target, asked: Asked, *, rebuild: bool) -> Collection:
    """The collection with the manifest that it should have, and with options that hold its calibration."""
    source, database = target.described(), target.database
    stored, given = source.manifest, asked.of_compressor.get("calibration")
    if stored and not stored.keep_originals and stored.summary and stored.state == "live":
        raise MigrationError(f"{target.name!r} holds facets alone, so there are no originals to work from")
    rebuild = rebuild and (stored is None or stored.keep_originals)
    is_same = stored and (given is None or (given.fingerprint == stored.calibration and not rebuild and stored.summary))
    calibration = Collection(source, stored, target.options).calibration(database) if stored and is_same else given

    # Pages must be read to choose the rest, and any settings that suit the fields will do for that.
    plain = _collection(target, source, _options(asked, stored, calibration, rebuild, method="ward"))
    sample = list(sample_pages(database, plain, _CHECKED_ON))
    sample = [
        page for page in sample if not deriving.fault(page, plain.manifest.but(storage=Storage(precision="float32")))
    ]
    fields = tuple(plain.manifest.fields)
    if stored is None and "fields" not in asked.of_hooks:
        fields = tuple(field for field in fields if field not in too_short([page.vectors for page in sample]))

    is_settled = stored is not None and stored.summary is not None and not rebuild
    if not (is_settled or (calibration and calibration.summary)):
        calibration = calibrated(target, plain, fields, calibration, asked.model)
    collection = _collection(target, source, _options(asked, stored, calibration, rebuild, fields=fields))
    causes = [deriving.fault(page, collection.manifest) for page in sample if page.vectors]
    if causes and all(causes):
        raise SettingsError(f"{source.name!r} was not changed, as each page that was sampled {causes[0]}")
    wanted = _balanced(target, collection, stored, asked.per_page).but(state="building")
    return collection.but(source, _carried_on(target.name, stored, wanted, rebuild) if stored else wanted)


def _options(
    asked: Asked, stored: Manifest | None, calibration: Calibration | None, rebuild: bool, **fixed: Any
) -> HookOptions:
    settings: dict[str, Any] = asked.of_compressor | {"calibration": calibration}
    of_hooks = dict(asked.of_hooks)
    if stored:
        storage = Storage.named(of_hooks.get("storage", stored.storage)).otherwise(stored.storage.precision)
        of_hooks = {
            "fields": tuple(stored.fields),
            "keep_originals": stored.keep_originals,
            **of_hooks,
            "storage": storage,
        }
        # A method that sizes itself has a ceiling at most, and another's budget would be a tight one.
        method, before = methods.chosen(settings.get("method", stored.compressor.method)), stored.compressor
        if not {"keep", "facets"} & settings.keys() and method.sizes_itself == before.method.sizes_itself:
            settings |= {"keep": before.keep, "facets": before.facets}
        settings.setdefault("dimensions", before.dimensions)
        # A name alone resumes with the stored settings, and rebuilds with today's.
        resumes = settings.get("method") == before.method.label and not rebuild
        given = asked.of_compressor.get("calibration")
        same_tokens = (
            given is None
            or stored.calibration_key in (given.key, given.fingerprint)
            or given.fingerprint == stored.calibration
        )
        if resumes or ("method" not in settings and same_tokens):
            settings["method"] = before.method
    if not settings.get("method"):
        settings["method"] = method_for(calibration, of_hooks.get("storage"))
    settings["dimensions"] = settings.get("dimensions") or None
    if "fields" in fixed:
        of_hooks["fields"] = fixed.pop("fields")
    return HookOptions(compressor=Compressor(**settings | fixed), **of_hooks)


def _collection(target: Target, source: Description, options: HookOptions) -> Collection:
    if manifest := target.database.plan(source, options):
        return Collection(source, manifest, options)
    if options.fields and source.fields:
        raise SettingsError(f"fields must be among {sorted(source.fields)}, got {list(options.fields)}")
    raise SettingsError(
        f"{source.name!r} has no multivector field to compress. If it has a row for each patch, --page-key must name "
        "the column that says which page a row is of"
    )


def _balanced(target: Target, collection: Collection, stored: Manifest | None, asked: bool | None) -> Manifest:
    """With budgets for each page, if they are `asked` for or, without a word on that, stored."""
    wanted, before = collection.manifest, stored.compressor if stored and stored.compressor.per_page else None
    if not (before and not wanted.compressor.method.sizes_itself if asked is None else asked):
        return wanted
    # A second sample would give a slightly different price, and so count as other settings.
    if before and before.model_copy(update={"per_page": None}) == wanted.compressor:
        return wanted.but(compressor=before)
    usable = (
        page for page in sample_pages(target.database, collection, _PRICED_ON) if not deriving.fault(page, wanted)
    )
    sample = [deriving.hinted(page, field, wanted) for page in usable for field in page.vectors]
    return wanted.but(compressor=collection.options.compressor.balanced(sample).settings)


def _carried_on(name: str, stored: Manifest, wanted: Manifest, rebuild: bool) -> Manifest:
    """What `wanted` comes to on a collection that has facets already."""
    before, after = stored.settings(), wanted.settings()
    changed = [f"{key} is {before[key]}, not {after[key]}" for key in before if before[key] != after[key]]
    if changed and not stored.keep_originals:
        raise MigrationError(f"{name!r} holds facets alone, which cannot be made again: {'; '.join(changed)}")
    if changed and not rebuild:
        raise MigrationError(
            f"{name!r} has facets with other settings: {'; '.join(changed)}. To make them again, pass --rebuild"
        )
    model = wanted.model or stored.model
    if changed or (rebuild and wanted.summary != stored.summary):
        return wanted.but(build=stored.build + 1, model=model, parked=stored.parked)
    if stored.summary is None:
        return stored.but(state="building", summary=wanted.summary, depths=wanted.depths, model=model)
    return stored.but(state="building") if stored.state == "paused" else stored
