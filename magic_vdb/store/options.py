"""The options that every drop-in client takes, and what they decide."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, InstanceOf, StrictBool

from magic_vdb.compression import Compressor
from magic_vdb.errors import SettingsError
from magic_vdb.settings import Settings
from magic_vdb.store.manifest import Manifest, VectorField

log = logging.getLogger("magic_vdb")


def _listed(names: Any) -> Any:
    return (names,) if isinstance(names, str) else names


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class HookOptions(Settings):
    """`rerank` applies to this client's searches. The rest set up new collections; an existing one keeps its own."""

    compressor: InstanceOf[Compressor]
    fields: Names | None = None
    keep_originals: bool = True
    rerank: StrictBool | Annotated[int, Field(ge=1)] = True
    skip_payload: Names = ()

    def manifest(self, collection: str, multivectors: Mapping[str, VectorField]) -> Manifest | None:
        """The manifest for a new collection with these fields, or None if it is to pass through."""
        if self.fields is None and len(multivectors) > 1:
            raise SettingsError(
                f"{collection!r} has several multivector fields, {sorted(multivectors)}: "
                "name the ones to compress with fields="
            )
        chosen = {name: field for name, field in multivectors.items() if self.fields is None or name in self.fields}
        calibration = self.compressor.calibration
        for name, field in chosen.items():
            where = f"field {name!r} of {collection!r}" if name else repr(collection)
            if field.metric not in ("cosine", "dot"):
                raise SettingsError(f"{where} uses the {field.metric} metric; only cosine and dot can be compressed")
            if calibration and calibration.dim != field.dim:
                raise SettingsError(f"{where} has dimension {field.dim}, but the calibration has {calibration.dim}")
        if not chosen:
            if multivectors:
                log.warning("%r is left uncompressed: fields= names none of %s", collection, sorted(multivectors))
            return None
        return Manifest(
            keep_originals=self.keep_originals,
            fields=chosen,
            compressor=self.compressor.settings,
            model=calibration.model if calibration else None,
            calibration=calibration.fingerprint if calibration and self.compressor.settings.method.calibrated else None,
            skip_payload=self.skip_payload if self.keep_originals else (),
        )
