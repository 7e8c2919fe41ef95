"""What a database must do with whole collections for the shared logic."""

from collections.abc import Mapping
from typing import Any, Protocol

from magic_vdb.calibration import Calibration
from magic_vdb.store.collection import Collection
from magic_vdb.store.description import Description
from magic_vdb.store.manifest import Manifest
from magic_vdb.store.protocol import Store


class Server(Protocol):
    def resolve(self, name: str) -> Description | None:
        """The collection behind a user's name or alias."""

    def describe(self, name: str) -> Description | None:
        """For a name that may well be free, and is no alias of ours."""

    def names(self) -> list[str]: ...

    def is_empty(self, name: str) -> bool: ...

    def drop(self, name: str) -> None: ...

    def note(self, name: str, key: str, text: str) -> None:
        """Set one key of a collection's metadata."""

    def claim(self, name: str, key: str, text: str) -> bool:
        """Create an empty collection with this note, unless the name is taken. Of two rivals, at most one succeeds."""

    def aliases(self, name: str) -> list[str]: ...

    def point(self, alias: str, name: str) -> None:
        """Create or move an alias, in one step."""

    def inspect(self, source: Description) -> Description:
        """With the metrics filled in, once it is known that the collection can be read and compressed."""

    def settle(self, manifest: Manifest) -> Manifest:
        """With the storage that this engine will use. Raises `SettingsError` for one that it lacks."""

    def create_facets(self, source: Description, manifest: Manifest) -> Manifest:
        """Make `<name>__facets` ready for writes, with a job note and no manifest yet, or add what it lacks.

        Returns the manifest with the layout that the database turned out to have.
        """

    def outline(self, source: Description, manifest: Manifest) -> dict[str, str]:
        """What `create_facets` would make, in words."""

    def write_calibration(self, source: Description, calibration: Calibration) -> None: ...

    def store(self, collection: Collection) -> Store: ...

    def placement(self, collection: Collection) -> dict[str, Any]:
        """Where the originals' compressed fields are kept and how they are indexed, as JSON."""

    def place(self, collection: Collection, placement: Mapping[str, Any] | None) -> None:
        """Restore such settings or, with None, put those fields on disk without an index."""

    def lacking(self, collection: Collection) -> list[str]:
        """What the originals' schema can hold, and the facets' cannot."""

    def promote(self, name: str, facets: Description) -> str:
        """Let the facets answer to the name of their deleted originals. Returns their own name; safe to repeat."""
