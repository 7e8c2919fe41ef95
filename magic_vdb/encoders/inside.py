"""Look inside a transformer: where each patch lies on the page, and what the final token attends to."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from magic_vdb.errors import SettingsError

_TILE = re.compile(r"<row_(\d+)_col_(\d+)>")
_ATTENTION = re.compile(r"(^|\.)(self_attn|attn|attention\.self)$")


def patch_grid(token_ids: np.ndarray, features: Mapping[str, Any], processor: Any) -> np.ndarray | None:
    """(height, width) positions in `token_ids`, which are one page's."""
    patches = np.flatnonzero(token_ids == getattr(processor, "image_token_id", -1))
    if not len(patches):
        return None
    if "image_grid_thw" in features:
        _, height, width = features["image_grid_thw"].reshape(-1).tolist()
        merged = math.isqrt(height * width // len(patches))
        return patches.reshape(height // merged, width // merged)
    # Idefics3 and ModernVBERT give square tiles row by row, and then the whole page once more.
    tiles = _TILE.findall(processor.tokenizer.decode(token_ids))
    rows, columns = map(int, tiles[-1]) if tiles else (1, 1)
    side = math.isqrt(len(patches) // (len(tiles) + 1))
    tiled = patches[: rows * columns * side**2].reshape(rows, columns, side, side)
    return tiled.transpose(0, 2, 1, 3).reshape(rows * side, columns * side)


@contextmanager
def final_attention(model: Any, wanted: bool) -> Iterator[list[np.ndarray]]:
    """Yields a list that gets, for a forward pass of one unpadded page, the (tokens,) attention of its last token."""
    seen: list[np.ndarray] = []
    if not wanted:
        yield seen
        return
    layers = [layer for name, layer in model.named_modules() if _ATTENTION.search(name) and "vis" not in name]
    if not layers:
        raise SettingsError(f"{type(model).__name__} has no layer that gives attention")

    def keep(_layer: Any, _inputs: Any, output: Any) -> None:
        seen.append(output[1][0, :, -1].float().mean(0).cpu().numpy())

    # Fused kernels never form the weights.
    before = model.config.get_text_config()._attn_implementation
    model.set_attn_implementation("eager")
    try:
        with layers[-1].register_forward_hook(keep):
            yield seen
    finally:
        model.set_attn_implementation(before)
