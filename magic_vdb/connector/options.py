"""The options that every drop-in client takes, and the manifest that they come to."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, InstanceOf, StrictBool, model_validator

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor
from magic_vdb.connector.monitor import Monitor
from magic_vdb.errors import SettingsError
from magic_vdb.formats.manifest import Manifest, SummarySettings, VectorField
from magic_vdb.formats.storage import LEAST_WIDTH, Storage
from magic_vdb.search.stages import first_depths
from magic_vdb.settings import Settings

log = logging.getLogger("magic_vdb")

_SHORT_ROWS = 64
"""A field whose pages have no more rows than this, beside one with twice as many, is someone's own first stage."""


def _listed(names: Any) -> Any:
    return (names,) if isinstance(names, str) else names


def _or_default(compressor: Any) -> Any:
    return Compressor() if compressor is None else compressor


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class HookOptions(Settings):
    """`rerank` and `monitor` are for this client's searches. The rest set up new collections, and only those."""

    compressor: Annotated[InstanceOf[Compressor], BeforeValidator(_or_default)] = Field(default_factory=Compressor)
    fields: Names | None = None
    keep_originals: bool = True
    rerank: StrictBool | Annotated[int, Field(ge=1)] = True
    storage: Annotated[Storage, BeforeValidator(Storage.named)] = Storage()
    monitor: Monitor | None = None
    own: Mapping[str, Any] = {}
    """The options that only some databases have, for their packages to read and check."""

    @model_validator(mode="after")
    def _keeps_lengths(self) -> Self:
        if self.storage.precision == "binary" and self.compressor.settings.method.free_length:
            raise ValueError(
                f"binary storage would ruin the facets of {self.compressor.method!r}, whose lengths matter: use "
                "4bit or pq, or another method"
            )
        return self

    @classmethod
    def among(cls, arguments: Mapping[str, Any], own: Mapping[str, Any] | None = None) -> Self:
        """From the `locals()` of a function that takes them all."""
        return cls(**{name: arguments[name] for name in cls.model_fields.keys() - {"own"}}, own=own or {})

    @property
    def calibration(self) -> Calibration | None:
        return self.compressor.calibration if isinstance(self.compressor.calibration, Calibration) else None

    def manifest(self, name: str, fields: Mapping[str, VectorField]) -> Manifest | None:
        """For a collection with these fields of pages, before its database has had a say. None leaves it alone."""
        if not (chosen := self._chosen(name, fields)):
            return None
        calibration, settings = self.calibration, self.compressor.settings
        return Manifest(
            keep_originals=self.keep_originals,
            fields=chosen,
            compressor=settings,
            model=calibration.model if calibration else None,
            calibration=calibration.fingerprint if calibration and settings.method.calibrated else None,
            storage=self._storage(settings.dimensions or min(field.dim for field in chosen.values())),
            summary=SummarySettings(size=calibration.summary.size, learned=calibration.key)
            if calibration and calibration.summary
            else SummarySettings(),
            depths=first_depths(calibration, settings),
        )

    def overruled(self, manifest: Manifest) -> list[str]:
        """Each option that was given, and that this existing collection has otherwise."""
        stored = {**dict(manifest.compressor), "method": manifest.compressor.method.label}
        pairs: dict[str, Any] = {name: (value, stored[name]) for name, value in self.compressor.given.items()}
        if self.calibration and (manifest.calibration or self.compressor.settings.method.calibrated):
            pairs["calibration"] = self.calibration.fingerprint, manifest.calibration
        if not self.keep_originals:
            pairs["keep_originals"] = False, manifest.keep_originals
        if self.storage != Storage():
            pairs["storage"] = str(self.storage.otherwise(manifest.storage.precision)), str(manifest.storage)
        if self.fields is not None:
            pairs["fields"] = sorted(self.fields), sorted(manifest.fields)
        return [f"{name} is {held!r}, not {asked!r}" for name, (asked, held) in pairs.items() if asked != held]

    def _chosen(self, name: str, fields: Mapping[str, VectorField]) -> dict[str, VectorField]:
        named = {path: field for path, field in fields.items() if self.fields is None or path in self.fields}
        if fields and not named:
            log.warning("%r is left uncompressed: fields= names none of %s", name, sorted(fields))
        elif named and (unknown := set(self.fields or ()) - set(named)):
            raise SettingsError(f"fields must be among {sorted(fields)} of {name!r}, got {sorted(unknown)}")
        if len(named) > 1 and self.fields is None and not self.keep_originals:
            raise SettingsError(
                f"{name!r} has several multivector fields, {sorted(named)}: name the ones whose originals are to go, "
                "with fields="
            )
        unfit = {path: cause for path, field in named.items() if (cause := self._unfit(name, path, field))}
        if unfit and (self.fields is not None or len(unfit) == len(named)):
            raise SettingsError(next(iter(unfit.values())))
        for cause in unfit.values():
            log.warning("%s, so it is left uncompressed", cause)
        return {path: field for path, field in named.items() if path not in unfit}

    def _unfit(self, collection: str, path: str, field: VectorField) -> str | None:
        where = f"field {path!r} of {collection!r}" if path else repr(collection)
        if field.metric not in ("cosine", "dot", ""):
            return f"{where} uses the {field.metric} metric; only cosine and dot can be compressed"
        if self.calibration and self.calibration.dim != field.dim:
            return f"{where} has dimension {field.dim}, but the calibration has {self.calibration.dim}"
        if (self.compressor.settings.dimensions or 0) > field.dim:
            return f"dimensions can be at most the {field.dim} of {where}"
        return None

    def _storage(self, width: int) -> Storage:
        storage = self.storage.otherwise("float32") if width < LEAST_WIDTH else self.storage
        if width < LEAST_WIDTH and storage.precision != "float32":
            raise SettingsError(
                f"{storage.precision} storage needs {LEAST_WIDTH} dimensions, so {width} need storage float32"
            )
        return storage


def method_for(calibration: Calibration | None, storage: Any) -> str | None:
    """For a command that was given no method: `ward` where the storage rules out the calibration's choice."""
    is_ruled_out = calibration and calibration.method == "fit" and Storage.named(storage).precision == "binary"
    return "ward" if is_ruled_out else None


def too_short(pages: list[Mapping[str, Any]]) -> set[str]:
    """The fields that have nothing to gain, going by the vectors of some sample pages."""
    rows = {field: max(len(page.get(field, ())) for page in pages) for field in set().union(*pages)}
    return {field for field, count in rows.items() if count <= _SHORT_ROWS and 2 * count <= max(rows.values())}
