"""A collection, as its database describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from magic_vdb.formats.manifest import Manifest, VectorField


@dataclass(frozen=True)
class Description:
    name: str
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Its metadata."""
    fields: Mapping[str, VectorField] = field(default_factory=dict)
    """The user's fields that can hold pages."""
    manifest: Manifest | None = None
    pages: int = 0
    """About how many it holds, where that is known without another request."""
    datatypes: Mapping[str, str] = field(default_factory=dict)
    """For each of those fields that is not float32."""
    outdated: bool = False
    """Whether it is laid out as an earlier release did it, which `migrate` upgrades."""
    has_other_vectors: bool = False
    """Whether the user has dense or sparse fields too."""
    schema: Any = None
    """Whatever else the database's package needs."""
