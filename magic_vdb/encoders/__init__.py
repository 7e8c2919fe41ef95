"""Models that turn pages and queries into multivectors."""

from magic_vdb.encoders.colpali import ColPaliEngineEncoder
from magic_vdb.encoders.encoder import EncodedPage, Encoder
from magic_vdb.encoders.loading import load_encoder
from magic_vdb.encoders.pooling import colpali_pooler, sentence_transformers_pooler
from magic_vdb.encoders.sentence_transformers import SentenceTransformersEncoder

__all__ = [
    "ColPaliEngineEncoder",
    "EncodedPage",
    "Encoder",
    "SentenceTransformersEncoder",
    "colpali_pooler",
    "load_encoder",
    "sentence_transformers_pooler",
]
