"""Exact MaxSim, and measures of how well a ranking keeps to it or to labels."""

from magic_vdb.evaluation.maxsim import maxsim
from magic_vdb.evaluation.metrics import agreement, ndcg, recall, top

__all__ = ["agreement", "maxsim", "ndcg", "recall", "top"]
