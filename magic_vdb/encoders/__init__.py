"""Models that turn pages and queries into multivectors."""

from magic_vdb.encoders.encoder import Encoder
from magic_vdb.encoders.sentence_transformers import SentenceTransformersEncoder

__all__ = ["Encoder", "SentenceTransformersEncoder"]
