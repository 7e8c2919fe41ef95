"""An `Encoder` for a late-interaction model that sentence-transformers' `MultiVectorEncoder` loads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from magic_vdb.encoders import splitting
from magic_vdb.encoders.checkpoint import check_head
from magic_vdb.encoders.encoder import RESOLUTION
from magic_vdb.encoders.inside import final_attention, patch_grid
from magic_vdb.errors import PageError, SettingsError, needs_extra
from magic_vdb.hints import EncodedPage
from magic_vdb.pages import Matrix, clean

_SHORTEST_PART, _LONGEST_PART = 32, 8192


class SentenceTransformersEncoder:
    """A page of text that is longer than the model reads is encoded in parts, and gets the rows of them all.

    Args:
        name: A model's name on the Hugging Face hub, or its folder.
        device: A torch device. The default is the best one at hand.
        batch_size: Inputs for each forward pass.
        page_tokens: The most tokens of a page to read at once. The default is the most that the model can, and not
            the length that it was trained on (180 for ColBERTv2), which would cut most pages into parts.
        resolution: For a visual model, the longer side to give pages.
    """

    def __init__(
        self,
        name: str,
        *,
        device: str | None = None,
        batch_size: int = 8,
        page_tokens: int | None = None,
        resolution: int = RESOLUTION,
    ) -> None:
        with needs_extra("encoders"):
            from sentence_transformers import MultiVectorEncoder

        check_head(name)
        self.name = name
        self._batch_size = batch_size
        with _without_load_report():
            self._model = MultiVectorEncoder(name, device=device)
        self.resolution = resolution if self._model.supports("image") else None
        reader, self._limit = self._model[0], self._model.max_seq_length
        if page_tokens is not None and not _SHORTEST_PART <= page_tokens <= self._limit:
            raise SettingsError(f"page_tokens must be from {_SHORTEST_PART} to {self._limit:,}, got {page_tokens}")
        if self.resolution is None:
            reader.document_length = page_tokens or min(self._limit, _LONGEST_PART)
        # ColBERT pads a query to 32 tokens, and by default also cuts it there.
        reader.query_length = None
        if reader.query_expansion:
            reader.query_expansion = {**reader.query_expansion, "strategy": "min"}

    def encode_pages(self, pages: Sequence[Any]) -> list[Matrix]:
        parts = list(map(self._parts, pages))
        flat = [part for some in parts for part in some]
        encoded = iter(self._model.encode_document(flat, batch_size=self._batch_size))
        return [_joined(list(islice(encoded, len(some))), f"page {index}") for index, some in enumerate(parts)]

    def encode_queries(self, queries: Sequence[str]) -> list[Matrix]:
        for query in queries:
            if (count := self._tokens(query, "query")) > self._limit:
                raise PageError(
                    f"the query {query[:40]!r}...",
                    f"has {count:,} tokens, and {self.name} reads {self._limit:,}: shorten it",
                )
        encoded = self._model.encode_query(list(queries), batch_size=self._batch_size)
        return [clean(query, f"query {index}") for index, query in enumerate(encoded)]

    def inspect_page(self, page: Any, *, attention: bool = False) -> EncodedPage:
        first, *rest = parts = [self._inspected(part, attention) for part in self._parts(page)]
        if not rest:
            return first
        weights = np.concatenate([part.attention for part in parts]) / len(parts) if attention else None
        return EncodedPage(_joined([part.vectors for part in parts], "the page"), None, weights)

    def split(self, text: str) -> list[str]:
        if self.resolution:
            raise SettingsError(f"{self.name} reads images, not text")
        spare = max(splitting.SPARE_TOKENS, self._tokens("", "document") + splitting.SPARE_TOKENS // 2)
        return splitting.split(self._model.tokenizer, text, max(8, self._model[0].document_length - spare))

    def _parts(self, page: Any) -> list[Any]:
        is_long = isinstance(page, str) and self._tokens(page, "document") > (self._model[0].document_length or 0)
        return self.split(page) if is_long else [page]

    def _tokens(self, text: str, task: str) -> int:
        """A visual model's processor adds a prompt and padding of its own."""
        prompted = (self._model.prompts.get(task) or "") + text
        return splitting.count_tokens(self._model.tokenizer, prompted) + 2 * splitting.SPARE_TOKENS * bool(
            self.resolution
        )

    def _inspected(self, page: Any, attention: bool) -> EncodedPage:
        with final_attention(self._model[0].auto_model, attention) as seen:
            [features] = self._model.encode_document([page], output_value=None)
        # The mask also leaves out tokens that the model does not score, such as punctuation.
        scored = features["attention_mask"].bool().cpu().numpy()
        grid = patch_grid(features["input_ids"].cpu().numpy(), features, self._model[0].processor)
        return EncodedPage(
            clean(features["token_embeddings"][scored], "the page"),
            None if grid is None else (np.cumsum(scored) - 1)[grid],
            seen[0][scored] if seen else None,
        )


@contextmanager
def _without_load_report() -> Iterator[None]:
    """transformers calls ColBERT's head unexpected, though sentence-transformers loads it next."""
    from transformers import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


def _joined(parts: list[Any], subject: str) -> Matrix:
    return clean(np.concatenate([clean(part, subject) for part in parts]), subject)
