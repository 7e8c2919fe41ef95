"""Choose the library that a checkpoint is for."""

import json
from pathlib import Path
from typing import Any

from magic_vdb.documents.files import RESOLUTION
from magic_vdb.encoders.colpali import FAMILIES, ColPaliEngineEncoder
from magic_vdb.encoders.encoder import Encoder
from magic_vdb.encoders.sentence_transformers import SentenceTransformersEncoder
from magic_vdb.errors import needs_extra


def load_encoder(
    name: str, *, device: str | None = None, batch_size: int = 8, resolution: int | None = None
) -> Encoder:
    """Load a model by its name on the Hugging Face hub, or from its folder.

    Args:
        name: ColPali, ColQwen2, ColQwen2.5, ColSmol or ColModernVBERT as colpali-engine saves them, or anything that
            sentence-transformers' `MultiVectorEncoder` loads.
        device: A torch device. The default is the best one at hand.
        batch_size: Inputs for each forward pass.
        resolution: For a visual model, the longer side in pixels at which commands render or shrink pages.
    """
    name, options = model_name(name), {"batch_size": batch_size, "resolution": resolution or RESOLUTION}
    if config(name, "modules.json") is None and (family := base_config(name)[1].get("model_type")) in FAMILIES:
        return ColPaliEngineEncoder(name, family, device=device, **options)
    return SentenceTransformersEncoder(name, device=device, **options)


def model_name(given: str) -> str:
    """A folder goes by its whole path, so that a manifest can lead to it from anywhere."""
    return str(Path(given).resolve()) if Path(given).is_dir() else given


def base_config(name: str) -> tuple[str, Any]:
    """The name and the configuration of a checkpoint or, if it is an adapter, of the model beneath."""
    base = (config(name, "adapter_config.json") or {}).get("base_model_name_or_path") or name
    return base, config(base, "config.json") or {}


def config(name: str, file: str) -> Any:
    with needs_extra("encoders"):
        from transformers.utils import cached_file
    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    path = cached_file(name, file, **lenient)
    return path and json.loads(Path(path).read_bytes())
