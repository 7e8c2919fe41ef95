"""The entry class: pages in, facets out."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Protocol, Self

from pydantic import BeforeValidator, Field, InstanceOf, PlainSerializer, model_validator

from magic_vdb.compression import cores, methods
from magic_vdb.compression.batch import Part
from magic_vdb.compression.budget import Budget, PerPage, facet_gains
from magic_vdb.compression.method import Method, QueryTokens
from magic_vdb.compression.scheduling import Hardware
from magic_vdb.errors import PageError, SettingsError
from magic_vdb.hints import EncodedPage
from magic_vdb.pages import Matrix, clean, truncated

DEFAULT_KEEP = 0.1

_SPREAD = 4
"""By default, budgets for each page lie within this factor of their mean."""


class Calibrated(Protocol):
    """What a compressor reads of a `Calibration`."""

    @property
    def tokens(self) -> QueryTokens: ...

    def chosen(self, method: str | Method | None) -> str | Method: ...

    @property
    def dim(self) -> int: ...


class CompressorSettings(Budget):
    """Everything but the calibration that decides a page's facets."""

    method: Annotated[InstanceOf[Method], BeforeValidator(methods.chosen), PlainSerializer(dict)]
    dimensions: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _default_budget(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("keep") is None and given.get("facets") is None:
            sizes_itself = getattr(methods.chosen(given.get("method")), "sizes_itself", False)
            return given | {"keep": 1 if sizes_itself else DEFAULT_KEEP}
        return given

    def checked(self, given: Any, subject: str, dim: int | None) -> EncodedPage:
        """A page as the method sees it."""
        page = given if isinstance(given, EncodedPage) else EncodedPage(given)
        needs = self.method.needs
        page = page.cleaned(subject, dim, needs) if needs else EncodedPage(clean(page.vectors, subject, dim))
        if self.dimensions and self.dimensions > page.vectors.shape[1]:
            raise PageError(subject, f"has dimension {page.vectors.shape[1]}, under dimensions={self.dimensions}")
        if self.dimensions and not page.vectors[:, : self.dimensions].any(1).all():
            raise PageError(subject, f"has a row whose first {self.dimensions} values are all zero")
        return page


class Compressor:
    """Turns each page of N patches into K facets. It holds no state, so threads can share it and it pickles.

    Args:
        calibration: What queries look like. `fit` and `magic` need one.
        keep: The share of a page's patches to keep, so that K = ceil(keep * N). The default is 0.1. For `rows`,
            `prune` and `prune-merge`, which find their own K, it is a ceiling, and there is none by default.
        facets: A fixed K, in place of `keep`. A page with no more patches than that is kept whole.
        method: A name such as "fit", a variant such as "rows:columns", or settings such as `Magic(readout=False)`.
            The default is the method that the calibration measured as best, and "ward" without a calibration.
        dimensions: For a Matryoshka model, how many leading dimensions to keep. See `truncate`.
        per_page: What `balanced` sets.
        device: A torch device, such as "cuda". The default is NumPy.
        workers: Threads to use with NumPy. The default is one for each core.
    """

    def __init__(
        self,
        calibration: Calibrated | None = None,
        *,
        keep: float | None = None,
        facets: int | None = None,
        method: str | Method | None = None,
        dimensions: int | None = None,
        per_page: PerPage | None = None,
        device: str | None = None,
        workers: int | None = None,
    ) -> None:
        if calibration is not None and not isinstance(getattr(calibration, "tokens", None), QueryTokens):
            raise SettingsError(f"calibration must come from Calibration.build or .load, got {calibration!r:.80}")
        self.calibration = calibration
        self.settings = CompressorSettings(
            keep=keep,
            facets=facets,
            per_page=per_page,
            method=calibration.chosen(method) if calibration else method or "ward",  # type: ignore[arg-type]
            dimensions=dimensions,
        )
        given = {"keep": keep, "facets": facets, "method": method and self.settings.method.label}
        self.given = {name: value for name, value in (given | {"dimensions": dimensions}).items() if value}
        """The settings that were chosen, and not left to their defaults."""
        if self.settings.method.calibrated and calibration is None:
            raise SettingsError(f"method {self.method!r} needs a calibration: see Calibration.build, or use 'ward'")
        if calibration and dimensions and dimensions > calibration.dim:
            raise SettingsError(f"dimensions can be at most the calibration's {calibration.dim}, got {dimensions}")
        self._hardware = Hardware(device=None if device is None else str(device), workers=workers).checked()
        self.device, self.workers = self._hardware.device, self._hardware.workers

    @property
    def method(self) -> str:
        return self.settings.method.name

    def __repr__(self) -> str:
        budget = f"facets={self.settings.facets}" if self.settings.facets else f"keep={self.settings.keep}"
        return f"Compressor({self.calibration!r}, {budget}, method={self.settings.method.label!r})"

    def compress(self, pages: Iterable[Any]) -> list[Matrix]:
        """One (K, dim) float32 array for each (N, dim) page or `EncodedPage`. All-zero rows are padding.

        Raises:
            PageError: A page is unusable, or lacks a hint that the method needs. It is named by its position.
        """
        method = self.settings.method

        def prepare(page: EncodedPage) -> Part:
            return method.prepare(page, self.settings.of(page.vectors))

        workers = self._hardware.threads if self.settings.per_page else 1
        return self._hardware.compress(method, self._studied, cores.spread(prepare, self._cleaned(pages), workers))

    def truncate(self, query: Any) -> Matrix:
        """A query's tokens in the facets' dimensions, each at its former length. The hooks do this for you."""
        return truncated(clean(query, "the query"), self.settings.dimensions)

    def balanced(self, pages: Iterable[Any], *, floor: int | None = None, ceiling: int | None = None) -> Self:
        """A compressor that spends this one's budget where it lowers the error most.

        It meets the mean budget on these sample `pages`, and so on any stream that is like them.

        Args:
            floor: The fewest facets for a page. The default is a quarter of the mean.
            ceiling: The most. The default is four times the mean.
        """
        if self.settings.method.sizes_itself:
            raise SettingsError(f"method {self.method!r} already sizes each page by itself")
        if not (sample := [page.vectors for page in self._cleaned(pages)]):
            raise SettingsError("budgets for each page need sample pages, got none")
        total = sum(self.settings.count(len(page)) for page in sample)
        per_page = PerPage.spending(
            total,
            cores.spread(facet_gains, sample, self._hardware.threads),
            max(1, total // (_SPREAD * len(sample))) if floor is None else floor,
            _SPREAD * total // len(sample) if ceiling is None else ceiling,
        )
        settings: dict[str, Any] = {**dict(self.settings), **dict(self._hardware), "per_page": per_page}
        return type(self)(self.calibration, **settings)

    def _cleaned(self, pages: Iterable[Any]) -> list[EncodedPage]:
        dim, cleaned = self.calibration.dim if self.calibration else None, []
        for index, given in enumerate(pages):
            page = self.settings.checked(given, f"page {index}", dim)
            dim = page.vectors.shape[1]
            cleaned.append(replace(page, vectors=truncated(page.vectors, self.settings.dimensions)))
        return cleaned

    @cached_property
    def _studied(self) -> Any:
        if not (self.calibration and self.settings.method.calibrated):
            return None
        tokens = QueryTokens._make(truncated(rows, self.settings.dimensions) for rows in self.calibration.tokens)
        with cores.blas.single_threaded():
            return self._hardware.sent(self.settings.method.study(tokens))
