"""The entry class, with a method for each command."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, Self

from magic_vdb.calibration import Calibration
from magic_vdb.compression import Compressor
from magic_vdb.compression.method import Method
from magic_vdb.connector import database as databases
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.options import HookOptions
from magic_vdb.connector.patience import patient
from magic_vdb.errors import MigrationError, SettingsError, VerificationError
from magic_vdb.formats.job import JOB_KEY, Job
from magic_vdb.formats.manifest import Manifest
from magic_vdb.formats.storage import Storage
from magic_vdb.formats.stored_calibration import CALIBRATION_KEY, calibration_name
from magic_vdb.migration.backfill import backfill
from magic_vdb.migration.cluster import on_ray
from magic_vdb.migration.estimate import Estimate, estimate
from magic_vdb.migration.lease import Lease
from magic_vdb.migration.planning import Asked, plan
from magic_vdb.migration.recall import Yardstick
from magic_vdb.migration.status import Status, status
from magic_vdb.migration.target import Target
from magic_vdb.migration.throttle import checked_rate
from magic_vdb.migration.tuning import RECALL, Tuning, checked_recall, tune
from magic_vdb.migration.verification import Checks, Verification, verify
from magic_vdb.progress import Progress, silently


class Migration:
    """Compresses an existing collection, and can undo that. Each method is the command of the same name.

    The settings are those of `Compressor` and of the hooks. Any that is left out stays as it is stored, or takes its
    default on a collection that has no facets yet.

    Args:
        database: "KIND:LOCATION", or a blocking client, which stays yours to close.
        collection: Its name, or an alias of it.
        calibration: Without one, `migrate` calibrates on the collection's own pages.
        model: The model to encode the bundled queries with, for that and for tuning.
        dimensions: 0 undoes a stored truncation.
        per_page: Whether the budget is a mean, as with `Compressor.balanced` on a sample of the collection.
        progress: Called with the name of a step, how much of it is done, and how much there is.
    """

    def __init__(
        self,
        database: Any,
        collection: str,
        *,
        calibration: Calibration | None = None,
        model: str | None = None,
        keep: float | None = None,
        facets: int | None = None,
        method: str | Method | None = None,
        dimensions: int | None = None,
        per_page: bool | None = None,
        storage: str | Storage | None = None,
        fields: str | Sequence[str] | None = None,
        page_key: str | Sequence[str] | None = None,
        sequence: str | None = None,
        skip_payload: str | Sequence[str] | None = None,
        device: str | None = None,
        workers: int | None = None,
        progress: Progress = silently,
    ) -> None:
        def given(**settings: Any) -> dict[str, Any]:
            return {name: value for name, value in settings.items() if value is not None}

        hardware, own = (
            given(device=device, workers=workers),
            given(page_key=page_key, sequence=sequence, skip_payload=skip_payload),
        )
        of_compressor = given(calibration=calibration, keep=keep, facets=facets, method=method, dimensions=dimensions)
        self._asked = Asked(of_compressor | hardware, given(fields=fields, storage=storage, own=own), per_page, model)
        self._options = HookOptions(compressor=Compressor(calibration, **hardware))
        if model and calibration:
            raise SettingsError("give a calibration, or a model to make one with, and not both")
        self._address = database if isinstance(database, str) else None
        self._database = patient(databases.open_database(database))
        self._collection, self._progress = collection, progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database, unless it was given as a client. A `with` block does this."""
        if self._address:
            self._database.close()

    def status(self) -> Status:
        """The collection's state, counts, sizes, settings and depths."""
        return status(self._target())

    def dry_run(self, *, rebuild: bool = False, rate: float | None = None, park_originals: bool = False) -> Estimate:
        """Estimate what `migrate` would take and save, from a sample. It writes nothing."""
        target, rate = self._target(), checked_rate(rate)
        planned = plan(target, self._asked, rebuild=rebuild)
        return estimate(target, planned.but(planned.description, _parked(planned.manifest, park_originals)), rate)

    def migrate(
        self,
        *,
        rebuild: bool = False,
        cutover: bool = True,
        rate: float | None = None,
        ray: str | None = None,
        skip_bad: bool = False,
        queries: Sequence[Any] | None = None,
        min_agreement: float | None = None,
        recall: float = RECALL,
        park_originals: bool = False,
    ) -> Verification:
        """Build the facets or go on building them, verify and repair them, tune, and cut over.

        Args:
            rebuild: Allow other settings than the stored ones, and make every page's facets again with them.
            cutover: False stops after verifying.
            rate: The most pages to compress in a second.
            ray: The address of a Ray cluster to compress on.

        The other arguments are those of `cutover`.

        Raises:
            VerificationError: Something stands in the way of a cut-over. The state stays as it was.
        """
        checks = Checks(True, skip_bad, queries, min_agreement, recall if cutover else 0, self._asked.model)
        target, rate = self._target(), checked_rate(rate)
        with ExitStack() as stack:
            runner = stack.enter_context(on_ray(ray, self._address, target)) if ray else None
            # Whatever can be refused is refused before anything is written, the lease too.
            collection = plan(target, self._asked, rebuild=rebuild)
            checks.suit(collection)
            lease = stack.enter_context(Lease(target.database, target.name, "migrate"))
            if (found := target.described()).manifest != collection.description.manifest:
                collection = plan(target, self._asked, rebuild=rebuild)
            if found.manifest is None or found.manifest.summary is None:  # An earlier checkpoint says nothing of these.
                collection = _begun_again(target, collection)
            # A backfill rewrites every page, so an index that is to go goes before it is built again.
            collection = target.applied(
                collection,
                _parked(collection.manifest, park_originals) if cutover and park_originals else collection.manifest,
            )
            settled = time.monotonic() + databases.SETTLE
            if collection.manifest.state == "building":
                backfill(target, collection, lease, rate, runner)
                time.sleep(max(0, settled - time.monotonic()))
            report = _passed(target, collection, checks, "was not cut over" if cutover else "is not ready to cut over")
            if cutover:
                _cut_over(target, collection, lease, park_originals, report)
            return report

    def verify(
        self,
        *,
        repair: bool = False,
        skip_bad: bool = False,
        queries: Sequence[Any] | None = None,
        min_agreement: float | None = None,
    ) -> Verification:
        """Compare every page with its facets, by content. What it finds is in the result, and raises nothing.

        Args:
            repair: Mend the differences, from the originals.
            skip_bad: Do not count originals that can have no facets as a problem.
            queries: Encoded queries, on which to measure agreement with exact search.
            min_agreement: The least mean agreement, from 0 to 1, that is no problem.
        """
        target, checks = self._target(), Checks(repair, skip_bad, queries, min_agreement)
        target.ready()
        with Lease(target.database, target.name, "verify") if repair else nullcontext():
            return verify(target, target.ready(), checks)

    def cutover(
        self,
        *,
        repair: bool = False,
        skip_bad: bool = False,
        queries: Sequence[Any] | None = None,
        min_agreement: float | None = None,
        recall: float = RECALL,
        park_originals: bool = False,
    ) -> Verification:
        """Verify, tune, and then let searches use the facets.

        Args:
            recall: The target of `tune`, which must be met. 0 goes live without tuning.
            park_originals: Drop the originals' index, and move them to disk wherever they were placed.

        The other arguments are those of `verify`.
        """
        target, checks = self._target(), Checks(repair, skip_bad, queries, min_agreement, recall, self._asked.model)
        target.ready()
        with Lease(target.database, target.name, "cutover") as lease:
            report = _passed(target, collection := target.ready(), checks, "was not cut over")
            _cut_over(target, collection, lease, park_originals, report)
            return report

    def tune(
        self,
        queries: Sequence[Any] | None = None,
        *,
        recall: float = RECALL,
        filter: Any = None,
        rate: float | None = None,
    ) -> Tuning:
        """Find the cheapest depths that give a recall, and store them. Running clients follow within a second.

        A target that cannot be met is in the result, and raises nothing.

        Args:
            queries: Encoded queries. Without any, the depths can only rise.
            recall: The share of exact search's best 10 pages to find, as the lower end of a 95% interval.
            filter: One for every search: a Qdrant filter or its JSON, or a Milvus expression.
            rate: The most searches to make in a second.
        """
        target, recall, rate = self._target(), checked_recall(recall), checked_rate(rate)
        target.with_summaries()
        with Lease(target.database, target.name, "tune") as lease:
            collection = target.with_summaries()
            tuning = tune(Yardstick(target, collection, queries, self._asked.model, filter, rate), recall)
            lease.check()
            if tuning.depths:
                target.database.apply(collection, collection.manifest.but(depths=tuning.depths))
            return tuning

    def rollback(self) -> None:
        """Send searches to the originals, and restore their settings. Hooked clients go on writing the facets."""
        target = self._target()
        target.with_originals()
        with Lease(target.database, target.name, "rollback"):
            manifest = (collection := target.with_originals()).manifest
            state = manifest.state if manifest.state in ("paused", "building") else "rolled_back"
            target.database.apply(collection, manifest.but(state=state, parked="no"))

    def remove(self) -> None:
        """Take away the facets, the summaries and all else that we added, and restore the originals' settings."""
        target = self._target()
        if target.described().manifest:
            target.with_originals()
        with Lease(target.database, target.name, "remove"):
            if target.described().manifest:
                target.database.apply(target.with_originals(), None)
            # A migration that was stopped at once has left only its calibration.
            elif (left := target.database.describe(calibration_name(target.name))) and CALIBRATION_KEY in left.notes:
                target.database.drop(left.name)

    def finalize(self, *, drop_row_keys: bool = False) -> Verification | None:
        """Verify, and then delete the originals. This cannot be undone.

        Returns None if an earlier run had got past verifying.

        Args:
            drop_row_keys: On Milvus, accept the loss of the primary keys that you gave to rows of patches.
        """
        target, reports = self._target(), list[Verification]()

        def verified(collection: Collection) -> Verification:
            report = verify(target, collection, Checks(repair=True, skip_bad=True))
            if report.bad:
                report.problems.append(f"these bad pages have no facets, so mend or delete them: {report.bad!r:.400}")
            if report.unmerged:
                report.problems.append(f"only its originals hold {report.unmerged}, which would be lost")
            if not report.ok:
                raise VerificationError(target.name, "was not finalized", report)
            reports.append(report)
            return report

        with Lease(target.database, target.name, "finalize") as lease:
            manifest = target.compressed().manifest
            if manifest.keep_originals and manifest.state not in ("live", "finalizing"):
                raise MigrationError(
                    f"{target.name!r} is {manifest.state}, and only live facets can be finalized: cut over first"
                )
            target.database.finalize(target.name, verified, lease.check, {"drop_row_keys": drop_row_keys})
        return reports[-1] if reports else None

    def _target(self) -> Target:
        found = self._database.describe(self._collection)
        return Target(self._database, found.name if found else self._collection, self._options, self._progress)


def _begun_again(target: Target, collection: Collection) -> Collection:
    if (job := Job.of(collection.description.notes)).backfilled or job.after is not None:
        target.database.note(target.name, JOB_KEY, job.text(after=None, pages=0, backfilled=False))
    return collection.but(target.described(), collection.manifest)


def _passed(target: Target, collection: Collection, checks: Checks, otherwise: str) -> Verification:
    if not (report := verify(target, collection, checks)).ok:
        raise VerificationError(target.name, otherwise, report)
    return report


def _cut_over(target: Target, collection: Collection, lease: Lease, park: bool, report: Verification) -> None:
    lease.check()
    depths = (report.tuning and report.tuning.depths) or collection.manifest.depths
    target.database.apply(collection, _parked(collection.manifest, park).but(state="live", depths=depths))


def _parked(manifest: Manifest, unindexed: bool) -> Manifest:
    """Live facets need the originals only on disk, which is safe. Dropping their index is the user's call."""
    if not manifest.keep_originals:
        return manifest
    return manifest.but(parked="unindexed" if unindexed or manifest.parked == "unindexed" else "on_disk")
