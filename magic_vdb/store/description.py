"""A collection, as its database describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from magic_vdb.store.manifest import Manifest, VectorField

MANIFEST_KEY = "magic_vdb"
JOB_KEY = "magic_vdb_job"
MARK_KEY = "magic_vdb_finalizing"
CALIBRATION_KEY = "magic_vdb_calibration"


@dataclass(frozen=True)
class Description:
    name: str
    notes: Mapping[str, Any]
    """Its metadata or properties."""
    schema: Any
    """Whatever else the connector needs."""
    multivectors: Mapping[str, VectorField]
    vectors: Mapping[str, VectorField] = field(default_factory=dict)
    """The fields that could hold a patch in each row."""
    columns: frozenset[str] = frozenset()
    """The declared columns that could name a page or order its rows."""
    takes_any_key: bool = False
    """Whether rows may have other keys than those."""

    @cached_property
    def manifest(self) -> Manifest | None:
        text = self.notes.get(MANIFEST_KEY)
        return Manifest.parse(text, self.name) if text else None

    @property
    def is_companion(self) -> bool:
        """Whether we made it beside a user's collection. One that only has such a name is not ours to touch."""
        if self.manifest:
            return self.manifest.keep_originals
        return JOB_KEY in self.notes or CALIBRATION_KEY in self.notes

    def fits(self, manifest: Manifest) -> bool:
        """Facets with other fields were left behind by a collection that was recreated without the hook."""
        own = self.vectors if manifest.page_key else self.multivectors
        return all(
            name in own and own[name].dim == wanted.dim and own[name].metric in ("", wanted.metric)
            for name, wanted in manifest.fields.items()
        )
