"""An `Encoder` for any model that sentence-transformers' `MultiVectorEncoder` loads."""

from collections.abc import Sequence

from magic_vdb.errors import needs_extra
from magic_vdb.pages import Matrix, clean


class SentenceTransformersEncoder:
    """
    Args:
        name: A model's name on the Hugging Face hub, or its folder.
        device: A torch device. The default is the best one at hand.
        batch_size: Inputs for each forward pass.
        page_tokens: Where a page is cut short. The default is the most that the model reads, and not the length that
            it was trained on (180 for ColBERTv2), which would silently drop the end of most pages.
    """

    def __init__(
        self, name: str, *, device: str | None = None, batch_size: int = 8, page_tokens: int | None = None
    ) -> None:
        with needs_extra("encoders"):
            from sentence_transformers import MultiVectorEncoder

        self.name = name
        self._batch_size = batch_size
        self._model = MultiVectorEncoder(name, device=device)
        self._model[0].document_length = page_tokens or self._model.max_seq_length

    def encode_pages(self, pages: Sequence[str]) -> list[Matrix]:
        encoded = self._model.encode_document(list(pages), batch_size=self._batch_size)
        return [clean(page, f"page {index}") for index, page in enumerate(encoded)]

    def encode_queries(self, queries: Sequence[str]) -> list[Matrix]:
        encoded = self._model.encode_query(list(queries), batch_size=self._batch_size)
        return [clean(query, f"query {index}") for index, query in enumerate(encoded)]
