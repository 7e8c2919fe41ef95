"""An `Encoder` for any model that sentence-transformers' `MultiVectorEncoder` loads."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from magic_vdb.documents.files import RESOLUTION
from magic_vdb.encoders.inside import final_attention, patch_grid
from magic_vdb.errors import needs_extra
from magic_vdb.hints import EncodedPage
from magic_vdb.pages import Matrix, clean

_SPARE_TOKENS = 16
"""For markers, a prompt, and words that tokenise otherwise at the edge of a part."""


class SentenceTransformersEncoder:
    """
    Args:
        name: A model's name on the Hugging Face hub, or its folder.
        device: A torch device. The default is the best one at hand.
        batch_size: Inputs for each forward pass.
        page_tokens: Where a page of text is cut short. The default is the most that the model reads, and not the
            length that it was trained on (180 for ColBERTv2), which would silently drop the end of most pages.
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

        self.name = name
        self._batch_size = batch_size
        self._model = MultiVectorEncoder(name, device=device)
        self.resolution = resolution if self._model.supports("image") else None
        if self.resolution is None:
            self._model[0].document_length = page_tokens or self._model.max_seq_length

    def encode_pages(self, pages: Sequence[Any]) -> list[Matrix]:
        encoded = self._model.encode_document(list(pages), batch_size=self._batch_size)
        return [clean(page, f"page {index}") for index, page in enumerate(encoded)]

    def encode_queries(self, queries: Sequence[str]) -> list[Matrix]:
        encoded = self._model.encode_query(list(queries), batch_size=self._batch_size)
        return [clean(query, f"query {index}") for index, query in enumerate(encoded)]

    def inspect_page(self, page: Any, *, attention: bool = False) -> EncodedPage:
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

    def split(self, text: str) -> list[str]:
        room = max(8, min(self._model[0].document_length, 8192) - _SPARE_TOKENS)
        spans = self._model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = [start for start, _ in spans["offset_mapping"]]
        # Parts are of about equal length, and end before a word where one begins nearby.
        cuts, at = [0], 0
        while (left := len(starts) - at) > room:
            ideal = at + -(-left // -(-left // room))
            nearby = range(ideal, max(at, ideal - _SPARE_TOKENS), -1)
            at = next((token for token in nearby if text[starts[token] - 1].isspace()), ideal)
            cuts.append(starts[at])
        return [part for start, end in pairwise([*cuts, len(text)]) if starts and (part := text[start:end].strip())]
