"""What the commands remember between runs. It lives beside the manifest, which clients watch and so must not churn."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from magic_vdb.store import JOB_KEY, Description, Server, facets_name


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    build: int = 0
    """Of the manifest, when the checkpoint was taken."""
    after: int | str | tuple[int | str, ...] | None = None
    """Every page up to this one has acknowledged facets."""
    pages: int = 0
    backfilled: bool = False
    alias: str | None = None
    """The read alias that cut-over and rollback move."""
    placement: dict[str, Any] | None = None
    """The originals' storage and index settings, while they are parked."""
    moved: list[str] = []
    """The user's aliases that finalizing has pointed at the facets."""
    mark: str | None = None
    """Finalizing puts the same on the originals, to tell them from a collection that was recreated since."""

    @classmethod
    def of(cls, facets: Description | None) -> Self:
        return cls.model_validate_json((facets and facets.notes.get(JOB_KEY)) or "{}")

    @classmethod
    def update(cls, server: Server, name: str, **changes: Any) -> None:
        """Only the holder of the lease may."""
        job = cls.of(server.describe(facets_name(name))).model_copy(update=changes)
        server.note(facets_name(name), JOB_KEY, job.model_dump_json())
