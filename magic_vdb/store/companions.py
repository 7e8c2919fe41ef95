"""The collections that we keep beside a user's: making them, finding them and dropping them."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from magic_vdb.calibration import Calibration
from magic_vdb.errors import ManifestError
from magic_vdb.store.description import MANIFEST_KEY, Description
from magic_vdb.store.manifest import Manifest, calibration_name, facets_name
from magic_vdb.store.server import Server

Result = TypeVar("Result")


def of(server: Server, name: str) -> list[str]:
    """None while it is being finalized, when they may be the only copy, and `name` someone else's by now."""
    ours = [found for found in _holders(server, name).values() if found and found.is_companion]
    held = any(found.manifest and found.manifest.state == "finalizing" for found in ours)
    return [] if held else [found.name for found in ours]


def check_free(server: Server, name: str) -> None:
    """Refuse to set up `name` if that would touch anything but leftovers of ours."""
    for wanted, found in _holders(server, name).items():
        if found and (found.name != wanted or not found.is_companion):
            raise ManifestError(f"{name!r} needs the name {wanted!r}, which another collection has")
        if found and found.manifest and found.manifest.state == "finalizing":
            raise ManifestError(f"{wanted!r} may hold the only copy of {name!r}: finish `magic-vdb finalize` first")


def create(
    server: Server, name: str, manifest: Manifest, calibration: Calibration | None, create_own: Callable[[], Result]
) -> Result:
    """Run `create_own`, which makes the user's collection, and add its companions."""
    check_free(server, name)
    # The user's name is claimed first: of two clients that race to create it, only the winner goes on.
    result = create_own()
    try:
        if (source := server.describe(name)) is None:
            raise ManifestError(f"{name!r} was deleted while it was being created")
        if facets_name(name) in of(server, name):
            server.drop(facets_name(name))
        build(server, source, manifest, calibration)
    except Exception:
        # Left half made, the collection would pass through uncompressed when the program is run again.
        with suppress(Exception):
            if server.is_empty(name):
                drop(server, name, lambda: server.drop(name))
        raise
    return result


def build(server: Server, source: Description, manifest: Manifest, calibration: Calibration | None) -> None:
    """The manifest comes last, as clients start to write the facets once they see it."""
    if calibration and calibration.fingerprint == manifest.calibration:
        server.write_calibration(source, calibration)
    holder = facets_name(source.name) if manifest.keep_originals else source.name
    if manifest.keep_originals:
        server.note(holder, MANIFEST_KEY, server.create_facets(source, manifest).text())
    if not ((made := server.describe(holder)) and made.manifest):
        raise ManifestError(f"the server did not keep the manifest of {source.name!r}: it is too old for magic-vdb")


def drop(server: Server, name: str, drop_own: Callable[[], Result]) -> Result:
    ours = of(server, name)
    result = drop_own()
    for companion in ours:
        server.drop(companion)
    return result


def _holders(server: Server, name: str) -> dict[str, Description | None]:
    return {wanted: server.describe(wanted) for wanted in (facets_name(name), calibration_name(name))}
