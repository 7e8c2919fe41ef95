"""A model that a command may need, loaded only when something must be encoded."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

from magic_vdb.encoders.encoder import Encoder
from magic_vdb.encoders.loading import load_encoder, model_name
from magic_vdb.errors import SettingsError
from magic_vdb.pages import Matrix
from magic_vdb.progress import Progress, silently

_BATCHES_A_STEP = 4


@dataclass
class Model:
    given: str | None
    device: str | None = None
    batch_size: int = 8
    resolution: int | None = None
    progress: Progress = silently
    needs: Collection[str] = ()
    """The hints that the methods in use need."""

    @classmethod
    def of(cls, given: str | Encoder | None, device: str | None) -> Self:
        """From a name, or from an encoder that is loaded already."""
        if given is None or isinstance(given, str):
            return cls(given, device)
        model = cls(given.name)
        model.encoder = given
        return model

    @property
    def name(self) -> str | None:
        return self.given and model_name(self.given)

    @cached_property
    def encoder(self) -> Encoder:
        if self.given is None:
            raise SettingsError("text and documents must be encoded: name the model with --model")
        return load_encoder(self.given, device=self.device, batch_size=self.batch_size, resolution=self.resolution)

    def adopt(self, recorded: str | None, by: str) -> None:
        """Use the model that a calibration or a collection records. Another one would give meaningless scores."""
        if self.name and recorded and self.name != recorded:
            raise SettingsError(f"{by} is for the model {recorded!r}, not {self.name!r}")
        self.given = self.given or recorded

    def queries(self, texts: Sequence[str]) -> list[Matrix]:
        return list(self._stepwise(self.encoder.encode_queries, texts, len(texts), "Encoding queries"))

    def pages(self, pages: Iterable[Any], count: int | None) -> Iterator[Any]:
        return self._stepwise(self.encode, pages, count, "Encoding pages")

    def encode(self, pages: Sequence[Any]) -> list[Any]:
        """Bare vectors or, if any hint is needed, an `EncodedPage` for each. Those take a forward pass each."""
        if "grid" in self.needs and self.encoder.resolution is None:
            raise SettingsError(
                f"this method needs a grid, which only a visual model gives, and {self.name} reads text"
            )
        if not self.needs:
            return self.encoder.encode_pages(pages)
        return [self.encoder.inspect_page(page, attention="attention" in self.needs) for page in pages]

    def _stepwise(
        self, encode: Callable[[list[Any]], list[Matrix]], inputs: Iterable[Any], count: int | None, step: str
    ) -> Iterator[Matrix]:
        left, done = iter(inputs), 0
        while some := list(islice(left, _BATCHES_A_STEP * self.batch_size)):
            yield from encode(some)
            self.progress(step, done := done + len(some), count)
