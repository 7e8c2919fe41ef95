"""Delete the originals, and let the facets answer in their place. Each step can follow a kill after any other."""

import secrets
import time

from magic_vdb.errors import MigrationError, VerificationError
from magic_vdb.migration import target as timing
from magic_vdb.migration.lease import Lease
from magic_vdb.migration.target import Target
from magic_vdb.migration.verification import Checks, Verification, verify
from magic_vdb.store import MANIFEST_KEY, Collection
from magic_vdb.store.description import MARK_KEY
from magic_vdb.store.pipeline import patiently


def finalize(target: Target, lease: Lease) -> Verification | None:
    """Returns None if an earlier run had already deleted the originals."""
    server, name = target.server, target.name
    source = patiently(server.resolve, name)
    report = None
    if (source and not source.manifest) or not (source or target.facets()):
        report = _delete_originals(target, lease)

    facets = target.facets() or source
    if (
        facets is None
        or (manifest := facets.manifest) is None
        or (manifest.keep_originals and manifest.state != "finalizing")
    ):
        raise MigrationError(f"there is no collection {name!r}, and it was not `finalize` that deleted it")
    if manifest.keep_originals:
        lease.check()
        holder = patiently(lambda: server.promote(name, target.facets() or server.resolve(name) or facets))
        final = manifest.but(state="live", keep_originals=False, finalized=True)
        patiently(server.note, holder, MANIFEST_KEY, final.text())
    return report


def _delete_originals(target: Target, lease: Lease) -> Verification:
    server, name, collection = target.server, target.name, target.with_originals()
    manifest, facets = collection.manifest, collection.holder.name
    if manifest.state not in ("live", "finalizing"):
        raise MigrationError(f"{name!r} is {manifest.state}, and only live facets can be finalized: cut over first")
    if lacking := [*patiently(server.lacking, collection), *manifest.skip_payload]:
        raise _would_lose(name, sorted(set(lacking)))

    if manifest.state == "live":
        mark = secrets.token_hex(8)
        patiently(server.note, name, MARK_KEY, mark)
        target.remember(mark=mark)
        target.save(manifest.but(state="finalizing"))
    try:
        time.sleep(timing.SETTLE)
        report = _verified(target, collection)
        lease.check()
        _carry_over(target, target.with_originals())
    except BaseException:
        # Unless another run has gone further meanwhile, writers may go on.
        lease.check()
        target.flip(target.with_originals(readable=False).manifest.but(state="live"))
        raise

    lease.check()
    aliases = patiently(server.aliases, name)
    target.remember(moved=[*target.job().moved, *aliases])
    for alias in aliases:
        patiently(server.point, alias, facets)

    def drop() -> None:
        # Looked at again on each try, as the first may have worked and the name been taken since.
        if (source := server.describe(name)) and source.notes.get(MARK_KEY) == target.job().mark:
            server.drop(name)

    patiently(drop)
    return report


def _verified(target: Target, collection: Collection) -> Verification:
    store = patiently(target.server.store, collection)
    before = patiently(store.count, "originals")
    report = verify(target, Checks(repair=True, skip_bad=True))
    if report.bad:
        report.problems.append(f"these bad pages have no facets, so mend or delete them: {report.bad!r:.400}")
    if patiently(store.count, "originals") != before:
        report.problems.append("something is writing to it without the hook: stop that writer")
    if not report.ok:
        raise VerificationError(target.name, "was not finalized", report)
    if report.unmerged:
        raise _would_lose(target.name, report.unmerged)
    return report


def _carry_over(target: Target, collection: Collection) -> None:
    """Indexes and partitions that were added without the hook, and the user's own metadata."""
    patiently(target.server.create_facets, collection.source, collection.manifest)
    for key, value in collection.source.notes.items():
        if not key.startswith((MANIFEST_KEY, "mmap.")) and collection.holder.notes.get(key) != value:
            patiently(target.server.note, collection.holder.name, key, value)


def _would_lose(name: str, what: list[str]) -> MigrationError:
    return MigrationError(
        f"{name!r} was not finalized, as only its originals hold {what}, which would be lost. "
        "To copy columns that were added or skipped, as `index` skips text, first run `magic-vdb migrate --rebuild "
        "--skip-payload ''`"
    )
