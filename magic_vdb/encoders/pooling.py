"""A `Compressor` in the shape of other libraries' poolers. Their base classes need torch, so these are factories."""

from typing import Any

from magic_vdb.compression import Compressor
from magic_vdb.errors import SettingsError, needs_extra


def sentence_transformers_pooler(compressor: Compressor) -> Any:
    """For `token_pooling=`. Leave `truncate_dim` unset: it normalises the facets, which undoes `fit`."""
    with needs_extra("encoders"):
        from sentence_transformers.multi_vector_encoder.modules import BaseTokenPooling

    class FacetPooling(BaseTokenPooling):  # type: ignore[misc]
        def pool_one(self, embedding: Any, **_: Any) -> Any:
            return _pooled(compressor, [embedding])[0]

        def _pool_documents(self, embeddings: list[Any]) -> list[Any]:
            return _pooled(compressor, embeddings)

        def save(self, *_: Any, **__: Any) -> None:
            raise SettingsError("this pooler cannot be saved with a model: save its calibration, and pass it to encode")

    return FacetPooling()


def colpali_pooler(compressor: Compressor) -> Any:
    """Its `pool_embeddings` works as colpali-engine's own, but names no clusters, as facets need not be any."""
    with needs_extra("colpali"):
        from colpali_engine.compression.token_pooling import BaseTokenPooler

    class FacetPooler(BaseTokenPooler):  # type: ignore[misc]
        def _pool_embeddings_impl(
            self, embeddings: list[Any], num_workers: int | None = None
        ) -> tuple[list[Any], None]:
            return _pooled(compressor, embeddings), None

    return FacetPooler()


def _pooled(compressor: Compressor, pages: list[Any]) -> list[Any]:
    return [page.new_tensor(facets) for page, facets in zip(pages, compressor.compress(pages), strict=True)]
