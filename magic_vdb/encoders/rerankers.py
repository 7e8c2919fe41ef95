"""A third stage: models that read a query and a page together."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, Protocol

from magic_vdb.encoders.checkpoint import base_config, config
from magic_vdb.encoders.encoder import RESOLUTION
from magic_vdb.encoders.splitting import SPARE_TOKENS, count_tokens, split
from magic_vdb.errors import SettingsError, needs_extra

_PROMPT = (
    "Assert the relevance of the previous image document to the following query, answer True or False. The query is: "
)
"""What MonoQwen2-VL was trained on."""


class Reranker(Protocol):
    """A model that reads a query and a page together."""

    resolution: int | None
    """For one whose pages are PIL images, the longer side to give them. None for one that reads text."""

    def score(self, query: str, pages: Sequence[Any]) -> list[float]:
        """A score for each page. Higher is better."""


def load_reranker(name: str, *, device: str | None = None) -> Reranker:
    """Load MonoQwen2-VL, or any cross-encoder for text, by its name on the Hugging Face hub or from its folder."""
    base, described = base_config(name)
    if described.get("model_type") == "qwen2_vl":
        return MonoQwenReranker(name, name if config(name, "tokenizer_config.json") else base, device)
    kinds = described.get("architectures") or ()
    # Any other would be given a head of random weights.
    if kinds and not any(kind.endswith(("ForSequenceClassification", "ForCausalLM")) for kind in kinds):
        raise SettingsError(f"{name} is a {kinds[0]}, and a reranker is a cross-encoder or MonoQwen2-VL")
    return CrossEncoderReranker(name, device)


class CrossEncoderReranker:
    """A page that is too long to read beside the query is read in parts, and gets the score of its best."""

    resolution: int | None = None

    def __init__(self, name: str, device: str | None = None) -> None:
        with needs_extra("encoders"):
            from sentence_transformers import CrossEncoder
        self._model = CrossEncoder(name, device=device)
        if self._model.num_labels != 1:
            raise SettingsError(f"{name} has {self._model.num_labels} labels, and a reranker gives one score")

    def score(self, query: str, pages: Sequence[Any]) -> list[float]:
        tokenizer, limit = self._model.tokenizer, self._model.max_seq_length
        if (asked := count_tokens(tokenizer, query)) > (most := limit - 3 * SPARE_TOKENS):
            raise SettingsError(f"the query has {asked:,} tokens, and this reranker takes {most:,}: shorten it")
        parts = [split(tokenizer, page, limit - asked - SPARE_TOKENS) or [page] for page in pages]
        pairs = [(query, part) for some in parts for part in some]
        scores = map(float, self._model.predict(pairs, batch_size=8, show_progress_bar=False))
        return [max(islice(scores, len(some))) for some in parts]


class MonoQwenReranker:
    """The probability of "True" against "False" as the next token, from one forward pass for each page."""

    resolution: int | None = RESOLUTION

    def __init__(self, name: str, processor: str, device: str | None = None) -> None:
        with needs_extra("colpali"):
            import peft  # noqa: F401  The checkpoint is an adapter.
            import torch
            from sentence_transformers.util import get_device_name
            from transformers import Qwen2VLForConditionalGeneration, Qwen2VLProcessor

        self._device = device or get_device_name()
        dtype = torch.bfloat16 if self._device.startswith("cuda") else torch.float32
        model, loading = Qwen2VLForConditionalGeneration.from_pretrained(name, dtype=dtype, output_loading_info=True)
        if loading["missing_keys"] or any("custom_text_proj" in key for key in loading["unexpected_keys"]):
            raise SettingsError(f"{name} is no MonoQwen2-VL checkpoint: it cannot answer True or False")
        self._model = model.to(self._device).eval()
        self._processor = Qwen2VLProcessor.from_pretrained(processor)
        self._answers = self._processor.tokenizer.convert_tokens_to_ids(["True", "False"])

    def score(self, query: str, pages: Sequence[Any]) -> list[float]:
        import torch

        # A query that spelled one of the model's own markers would be taken for it.
        content = [{"type": "image"}, {"type": "text", "text": _PROMPT + query.replace("<|", "< |")}]
        text = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        scores = []
        for page in pages:
            features = self._processor(text=text, images=page, return_tensors="pt").to(self._device)
            with torch.inference_mode():
                logits = self._model(**features, logits_to_keep=1).logits[0, -1, self._answers]
            scores.append(float(logits.float().softmax(0)[0]))
        return scores
