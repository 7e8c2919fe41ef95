"""Models that turn pages and queries into multivectors."""

from magic_vdb.encoders.colpali import ColPaliEngineEncoder
from magic_vdb.encoders.encoder import Encoder
from magic_vdb.encoders.loading import load_encoder
from magic_vdb.encoders.pooling import colpali_pooler, sentence_transformers_pooler
from magic_vdb.encoders.rerankers import Reranker, load_reranker
from magic_vdb.encoders.sentence_transformers import SentenceTransformersEncoder
from magic_vdb.hints import EncodedPage

__all__ = [
    "ColPaliEngineEncoder",
    "EncodedPage",
    "Encoder",
    "Reranker",
    "SentenceTransformersEncoder",
    "colpali_pooler",
    "load_encoder",
    "load_reranker",
    "sentence_transformers_pooler",
]
