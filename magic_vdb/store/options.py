"""The options that every drop-in client takes, and what they decide."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, InstanceOf, StrictBool, model_validator

from magic_vdb.compression import Compressor
from magic_vdb.errors import SettingsError
from magic_vdb.settings import Settings
from magic_vdb.store.description import Description
from magic_vdb.store.manifest import Manifest, VectorField
from magic_vdb.store.storage import LEAST_WIDTH, Storage

log = logging.getLogger("magic_vdb")

_TUTORIAL_SEQUENCE = "seq_id"


def _listed(names: Any) -> Any:
    return (names,) if isinstance(names, str) else names


def _or_default(compressor: Any) -> Any:
    return Compressor() if compressor is None else compressor


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class HookOptions(Settings):
    """`rerank` applies to this client's searches. The rest set up new collections; an existing one keeps its own."""

    compressor: Annotated[InstanceOf[Compressor], BeforeValidator(_or_default)]
    fields: Names | None = None
    keep_originals: bool = True
    rerank: StrictBool | Annotated[int, Field(ge=1)] = True
    skip_payload: Names = ()
    page_key: Names = ()
    sequence: str | None = None
    storage: Annotated[Storage, BeforeValidator(Storage.named)] = Storage()

    @model_validator(mode="after")
    def _keeps_lengths(self) -> Self:
        if self.storage.precision == "binary" and self.compressor.settings.method.free_length:
            raise ValueError(
                f"binary storage would ruin the facets of {self.compressor.method!r}, whose lengths matter: use "
                "4bit or pq, or another method"
            )
        return self

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From a function's `locals()`."""
        return cls(**{name: value for name, value in arguments.items() if name in cls.model_fields})

    def candidates(self, source: Description) -> Mapping[str, VectorField]:
        """The fields that may hold pages."""
        keyed = self.page_key and source.columns.issuperset(self.page_key)
        return source.multivectors or (source.vectors if keyed else {})

    def manifest(self, source: Description) -> Manifest | None:
        """The manifest for a new collection, which its `Server` must still settle. None if it is to pass through."""
        found, name = self.candidates(source), source.name
        page_key = () if source.multivectors else self.page_key
        chosen = {path: field for path, field in found.items() if self._names(path)}
        if len(chosen) > 1 and (self.fields is None or page_key):
            kind, how_many = ("vector", "the one") if page_key else ("multivector", "the ones")
            raise SettingsError(
                f"{name!r} has several {kind} fields, {sorted(found)}: name {how_many} to compress with fields="
            )
        if not chosen:
            if found:
                log.warning("%r is left uncompressed: fields= names none of %s", name, sorted(found))
            elif page_key and source.vectors:
                log.warning("%r is left uncompressed: its schema does not declare page_key=%s", name, list(page_key))
            return None

        calibration = self.compressor.calibration
        for path, field in chosen.items():
            check_metric(name, path, field.metric)
            if calibration and calibration.dim != field.dim:
                raise SettingsError(
                    f"{_where(name, path)} has dimension {field.dim}, but the calibration has {calibration.dim}"
                )
            if (self.compressor.settings.dimensions or 0) > field.dim:
                raise SettingsError(f"dimensions can be at most the {field.dim} of {_where(name, path)}")
        if needed := set(page_key) & set(self.skip_payload):
            raise SettingsError(f"skip_payload cannot leave out {sorted(needed)}, which names the page")
        return Manifest(
            keep_originals=self.keep_originals,
            fields=chosen,
            compressor=self.compressor.settings,
            model=calibration.model if calibration else None,
            calibration=calibration.fingerprint if calibration and self.compressor.settings.method.calibrated else None,
            skip_payload=self.skip_payload if self.keep_originals else (),
            page_key=page_key,
            sequence=self._sequence(source) if page_key else None,
            storage=self._storage(self.compressor.settings.dimensions or min(field.dim for field in chosen.values())),
        )

    def _storage(self, width: int) -> Storage:
        storage = self.storage.otherwise("float32") if width < LEAST_WIDTH else self.storage
        if width < LEAST_WIDTH and storage.precision != "float32":
            raise SettingsError(
                f"{storage.precision} storage needs {LEAST_WIDTH} dimensions, so {width} need storage float32"
            )
        return storage

    def _names(self, path: str) -> bool:
        """A Milvus struct's vectors, `patches[emb]`, may be named by the struct alone."""
        return self.fields is None or path in self.fields or path.partition("[")[0] in self.fields

    def _sequence(self, source: Description) -> str | None:
        if self.sequence and self.sequence not in source.columns:
            raise SettingsError(f"{source.name!r} has no column {self.sequence!r} to order a page's rows by")
        usual = _TUTORIAL_SEQUENCE in source.columns and _TUTORIAL_SEQUENCE not in self.page_key
        return self.sequence or (_TUTORIAL_SEQUENCE if usual else None)


def check_metric(collection: str, field: str, metric: str) -> None:
    if metric not in ("cosine", "dot", ""):
        raise SettingsError(
            f"{_where(collection, field)} uses the {metric} metric; only cosine and dot can be compressed"
        )


def _where(collection: str, field: str) -> str:
    return f"field {field!r} of {collection!r}" if field else repr(collection)
