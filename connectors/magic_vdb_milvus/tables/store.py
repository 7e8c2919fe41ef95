"""Read and write the pages of one collection: its originals, and its facets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from magic_vdb.calibration import Calibration
from magic_vdb.connector.collection import Collection
from magic_vdb.connector.page import PageId
from magic_vdb.errors import MigrationError
from magic_vdb.formats.stamp import STAMP_KEY
from magic_vdb.hints import HINTS_KEY
from magic_vdb_milvus import compat
from magic_vdb_milvus.expressions import all_of, one_of
from magic_vdb_milvus.table import Table
from magic_vdb_milvus.tables import calibrations
from magic_vdb_milvus.tables.backend import MAX_HITS, REQUEST_BYTES, Backend, Row, in_parts
from magic_vdb_milvus.tables.keys import Key, Span, count, each, inside
from magic_vdb_milvus.tables.layout import Layout, MilvusPage, Note
from magic_vdb_milvus.tables.manifest import MilvusManifest
from magic_vdb_milvus.tables.schemas import summary_column

DEFAULT_PARTITION = "_default"
USUAL_PATCHES = 1030

_VARIES = "magic_vdb_varies."
_LITE_REPLIES = 4
"""Lite takes replies this many times as large, and scans every row for each."""
_LEFTOVER_RUN = 256


class Tables(NamedTuple):
    """A description's `schema`. Without originals, the two are the same."""

    source: Table
    """The collection that the user writes to."""
    holder: Table | None
    """The one with the facets."""
    trouble: str | None = None
    """Why `source` must not be taken for the originals, after a `finalize` that was stopped."""

    def check(self) -> None:
        if self.trouble:
            raise MigrationError(self.trouble)


@dataclass(frozen=True)
class Store:
    backend: Backend
    collection: Collection
    options: Mapping[str, Any] = field(default_factory=lambda: {"consistency_level": "Strong"})
    """For every read."""
    partition: str | None = None
    """Where the user's call wrote, and so the first place to look for a page."""
    readable: bool = True
    """False for a collection that is not loaded, and so only takes writes."""

    @property
    def manifest(self) -> MilvusManifest:
        return cast(MilvusManifest, self.collection.manifest)

    @property
    def tables(self) -> Tables:
        return cast(Tables, self.collection.description.schema)

    @cached_property
    def originals(self) -> Layout:
        """Where there are none, the facets stand in."""
        if not self.manifest.keep_originals:
            return self.facets
        self.tables.check()
        return Layout(self.tables.source, self.manifest, holds_facets=False)

    @cached_property
    def facets(self) -> Layout:
        if self.tables.holder is None:
            raise MigrationError(f"{self.collection.name!r} has no facets yet: run `magic-vdb migrate`")
        layout = Layout(self.tables.holder, self.manifest, holds_facets=True)
        if layout.column(self.manifest.first_field) not in layout.table.columns:  # A client without structs hides them.
            compat.require_structs()
        return layout

    @property
    def has_companion(self) -> bool:
        """A manifest that is only planned may have none yet, or one of another shape."""
        stored = cast(MilvusManifest | None, self.collection.description.manifest)
        return stored is not None and stored.keep_originals and stored.shape() == self.manifest.shape()

    def with_options(self, **options: Any) -> "Store":
        return replace(self, options={**self.options, **options})

    def calibration(self, name: str, key: str) -> Calibration | None:
        return calibrations.read(self.backend, name, key)

    @cached_property
    def uncopied(self) -> set[str]:
        """Skipped keys, and columns that were added to the originals without the hook."""
        source, holder, _ = self.tables
        return {*self.manifest.skip_payload, *(set(source.scalars) - (holder or source).columns.keys())}

    @property
    def varying(self) -> set[str]:
        """Columns that differ within some page, so that its payload cannot answer a filter on them."""
        return {key.removeprefix(_VARIES) for key in self.facets.table.notes if key.startswith(_VARIES)}

    # Reading

    def read(self, layout: Layout, ids: Sequence[PageId], *, vectors: bool) -> dict[PageId, MilvusPage]:
        """The pages that exist. Their partitions come with their vectors."""
        fields = list(self.manifest.fields) if vectors else []
        columns = [*map(layout.column, fields), *(map(summary_column, fields) if layout.has_summaries else ())]
        pages = self.rows(layout, ids, [*self.payload_columns(layout), *columns], whole=vectors)
        firsts = [rows[0][layout.table.primary] for rows in pages.values()]
        partitions = self._partitions_of(layout, firsts) if vectors else {}
        found = (layout.page(rows, partitions.get(first)) for rows, first in zip(pages.values(), firsts, strict=True))
        return {page.id: page for page in found}

    def payload_columns(self, layout: Layout) -> list[str]:
        left_out = self.uncopied - {HINTS_KEY} if self.manifest.keep_originals else set()
        return [*(name for name in layout.scalars if name not in left_out), *["$meta"] * layout.table.dynamic]

    def rows(
        self,
        layout: Layout,
        ids: Sequence[PageId],
        columns: Sequence[str],
        *,
        whole: bool = True,
        where: str = "",
        **options: Any,
    ) -> dict[PageId, list[Row]]:
        """The rows of these pages that pass the filter `where`, in order.

        Unless `whole`, a page's first row of facets will do. A `Span` is read by its keys, and so without rows that a
        page has gained since.
        """
        sequence = [name for name in layout.of_patches if name in layout.table.columns or layout.table.dynamic]
        columns = list(dict.fromkeys([layout.table.primary, *layout.key, *sequence, *columns]))

        def by_key(keys: Iterable[Key], columns: Sequence[str]) -> list[Row]:
            return self.by_key(layout, sorted(set(keys)), columns, where, **options)

        def by_page(some: Sequence[PageId]) -> Sequence[Row]:
            self.backend.before_scanning(layout.name)
            return self.query(layout, all_of(layout.among(some), where), columns, **options)

        if not layout.many_rows:
            found = by_key(map(layout.row_key, ids), columns)
        elif layout.holds_facets:
            found = by_key(map(layout.row_key, ids), [*columns, STAMP_KEY])
            # One key too many shows facets that a longer version of the page left behind.
            sizes = [(layout.page_id(head), Note.of(head).facets) for head in found if whole]
            found += by_key((layout.row_key(page, at + 1) for page, size in sizes for at in range(size)), columns)
        else:
            span = ids if isinstance(ids, Span) and not where else Span(ids, {})
            pages = layout.grouped(by_key((key for runs in span.runs.values() for key in each(runs)), columns))
            span.outdated = [page for page, runs in span.runs.items() if len(pages.get(page, ())) != count(runs)]
            rest = [*span.outdated, *(page for page in ids if page not in span.runs)]
            more = layout.grouped(in_parts(by_page, rest, self.pages_a_reply(layout, columns)))
            pages |= {page: more.get(page, []) for page in rest}
            return {page: pages[page] for page in ids if pages[page]}
        pages = layout.grouped(found)
        return {page: pages[page] for page in ids if page in pages}

    def by_key(
        self, layout: Layout, keys: Sequence[Key], columns: Sequence[str], where: str = "", **options: Any
    ) -> list[Row]:
        def ask(some: Sequence[Key]) -> Sequence[Row]:
            # Lite answers a list of keys without a scan, and nothing else.
            among = (one_of if self.backend.is_lite else inside)(layout.table.primary, some)
            return self.query(layout, all_of(among, where), columns, **options)

        size = self.pages_a_reply(layout, columns) * (USUAL_PATCHES if layout.many_rows else 1)
        return in_parts(ask, keys, min(size, MAX_HITS))

    def count(self, layout: Layout, condition: str = "", **options: Any) -> int:
        """How many rows pass a filter."""
        return int(self.query(layout, condition, ["count(*)"], **options)[0]["count(*)"])

    def scan(self, layout: Layout, condition: str, columns: Sequence[str] = (), **options: Any) -> Iterator[Row]:
        """Every row that passes a filter, with its page key."""
        has_vectors = any(layout.column(field) in columns for field in self.manifest.fields)
        sized = {"size": self.pages_a_reply(layout, columns)} if has_vectors or STAMP_KEY in columns else {}
        return self.backend.scan(
            layout.table, condition, [*layout.key, *columns], **sized | {**self.options, **options}
        )

    def query(self, layout: Layout, condition: str, columns: Sequence[str], **options: Any) -> list[Row]:
        wanted = list(dict.fromkeys(columns))
        return compat.rows_of(self.backend.query(layout.name, all_of(condition), wanted, **{**self.options, **options}))

    def pages_a_reply(self, layout: Layout, columns: Sequence[str]) -> int:
        floats = sum(layout.dim(field) for field in self.manifest.fields if layout.column(field) in columns)
        rows = self.manifest.compressor.most(USUAL_PATCHES) if layout.holds_facets else USUAL_PATCHES
        return max(1, REQUEST_BYTES * (_LITE_REPLIES if self.backend.is_lite else 1) // (rows * (4 * floats + 32)))

    @property
    def heads(self) -> str:
        """A filter for each page's row of facets, or the first of several."""
        return f'{STAMP_KEY} != ""' if self.facets.many_rows else ""

    def partitions(self, layout: Layout) -> list[str]:
        """Those that a writer can choose."""
        return [] if layout.table.has_partition_key else list(self.backend.list_partitions(layout.name))

    def _partitions_of(self, layout: Layout, keys: Sequence[Key]) -> dict[Key, str]:
        """For the rows outside the default partition. Milvus does not say where a row is, so each is asked in turn."""
        others = [name for name in self.partitions(layout) if name != DEFAULT_PARTITION] if keys else []
        found: dict[Key, str] = {}
        for partition in sorted(others, key=lambda name: name != self.partition):
            if (left := [key for key in keys if key not in found]) and self.backend.is_loaded(layout.name, partition):
                rows = self.by_key(layout, left, [layout.table.primary], partition_names=[partition])
                found |= {row[layout.table.primary]: partition for row in rows}
        return found

    # Writing

    def write_facets(self, pages: Sequence[MilvusPage], *, are_new: bool = False) -> None:
        layout = self.facets
        rows = {page.id: layout.rows(page) for page in pages}
        # A property for each, so that writers cannot undo one another.
        if noted := {_VARIES + name: "true" for page in pages for name in set(page.unmerged) - self.varying}:
            self.backend.alter_collection_properties(layout.name, noted)
            layout.table.notes.update(noted)
        for partition in {page.partition for page in pages}:
            ids = [page.id for page in pages if page.partition == partition]
            self._make_room(ids, partition or DEFAULT_PARTITION)
            placed = [row for page in ids for row in rows[page]]
            self.backend.replace(
                layout.name, placed, partition_name=partition or "", timeout=self.options.get("timeout")
            )
        if layout.many_rows and self.readable and not are_new:
            self._trim({page: len(facets) for page, facets in rows.items()})
        # On Lite, a summary costs a scan as much as some dozens of patches do.
        self.backend.wrote(layout.name, sum(map(len, rows.values())) * (32 if layout.has_summaries else 1))

    def delete_facets(self, ids: Sequence[PageId]) -> None:
        if self.facets.many_rows:
            self._trim(dict.fromkeys(ids, 0))
        else:
            self._delete(list(map(self.facets.row_key, ids)))

    def _make_room(self, ids: Sequence[PageId], partition: str) -> None:
        """A server's upsert replaces a row only within its own partition."""
        layout = self.facets
        if partition == DEFAULT_PARTITION and layout.table.described["num_partitions"] == 1:
            return
        existing = self.partitions(layout)
        if existing and partition not in existing:
            self.backend.create_partition(layout.name, partition)
        elif len(existing) < 2:
            return
        if self.readable:
            heads = {layout.row_key(page): page for page in ids}
            here = self.by_key(layout, list(heads), [layout.table.primary], partition_names=[partition])
            staying = {row[layout.table.primary] for row in here}
            self.delete_facets([page for head, page in heads.items() if head not in staying])

    def _trim(self, counts: Mapping[PageId, int]) -> None:
        """Delete each page's rows of facets past its count. They are numbered without gaps, so one key tells."""
        layout = self.facets
        while counts:
            probes = {layout.row_key(page, count): page for page, count in counts.items()}
            found = self.by_key(layout, list(probes), [layout.table.primary, STAMP_KEY])
            runs = {probes[row[layout.table.primary]]: Note.of(row).facets or _LEFTOVER_RUN for row in found}
            doomed = [layout.row_key(page, counts[page] + at) for page, run in runs.items() for at in range(run)]
            self._delete(doomed[::-1])
            counts = {page: counts[page] + run for page, run in runs.items()}

    def _delete(self, keys: Sequence[Key]) -> None:
        name, primary, timeout = self.facets.name, self.facets.table.primary, self.options.get("timeout")
        in_parts(lambda some: [self.backend.delete(name, None, timeout, one_of(primary, some))], keys, MAX_HITS)
        self.backend.wrote(name, 0)
