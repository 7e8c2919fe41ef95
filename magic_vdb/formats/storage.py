"""How a database is to hold and index the facets. Each connector says these in its own terms, or refuses them."""

from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import Field

from magic_vdb.errors import SettingsError
from magic_vdb.settings import Settings

Precision: TypeAlias = Literal["float32", "float16", "int8", "4bit", "pq", "binary"]

LEAST_WIDTH = 32
"""With fewer dimensions, a page's facets may have too few values to hide a seal in at any lower precision."""

_BITS = {"float32": 32, "float16": 16, "int8": 8, "4bit": 4, "pq": 2, "binary": 1}


class Hnsw(Settings):
    """A graph index."""

    name: Literal["hnsw"] = "hnsw"
    m: int = Field(default=32, ge=4, le=512)
    """How many links each page has."""
    build: int = Field(default=200, ge=8, le=4096)
    """The beam's width in building, `ef_construction`."""
    search: int = Field(default=256, ge=1, le=16_384)
    """Its least width in searching, `ef`."""


class Ivf(Settings):
    """An index of inverted lists, which only Milvus has."""

    name: Literal["ivf"] = "ivf"
    lists: int = Field(default=256, ge=1, le=65_536)
    """About the square root of the number of facets is usual."""
    probes: int = Field(default=24, ge=1, le=65_536)
    """How many lists a search reads."""


class Storage(Settings):
    """The precision and the index of the facets. Text such as "int8+hnsw" serves in its place."""

    precision: Precision | None = None
    """None is float16 where the engine has it, and float32 elsewhere."""
    index: Annotated[Hnsw | Ivf, Field(discriminator="name")] | None = None
    """None scans the facets, where the engine can."""

    @classmethod
    def named(cls, given: Any) -> Any:
        """From "int8", "hnsw" or "int8+hnsw"."""
        if not isinstance(given, str):
            return cls() if given is None else given
        words, indexes = given.lower().split("+"), {"hnsw": Hnsw(), "ivf": Ivf()}
        index = indexes[words.pop()] if words[-1] in indexes else None
        if words[1:] or not set(words) <= set(get_args(Precision)):
            raise SettingsError(f"storage is one of {get_args(Precision)}, 'hnsw' or 'ivf', or one of each with a '+'")
        return cls(precision=words[0] if words else None, index=index)  # type: ignore[arg-type]

    def __str__(self) -> str:
        return "+".join(filter(None, [self.precision, self.index.name if self.index else None]))

    @property
    def is_quantized(self) -> bool:
        """Whether searches scan a small copy, beside facets that stay on disk."""
        return self.precision in ("int8", "pq", "binary")

    @property
    def is_half(self) -> bool:
        """Whether facets are rounded to float16 on their way."""
        return self.precision == "float16" or self.is_quantized

    def otherwise(self, precision: Precision | None) -> Self:
        return self if self.precision else self.model_copy(update={"precision": precision})

    def scanned_bytes(self, dim: int) -> float:
        """Of one facet. Codes of 4 and 8 bits come with a scale."""
        return dim * _BITS[self.precision or "float32"] / 8 + 4 * (self.precision in ("int8", "4bit"))

    def refused(self, engine: str, instead: str) -> SettingsError:
        return SettingsError(f"{engine} has no {str(self)!r} storage, so nothing was created: {instead}")
