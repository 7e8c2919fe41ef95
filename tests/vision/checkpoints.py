"""Tiny random checkpoints of each visual family. They test loading and processing, never quality."""

import string

import peft
import torch
import transformers as t
from colpali_engine import models
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

SPECIAL = ["<pad>", "<bos>", "<eos>", "<unk>", "<image>", "<fake_token_around_image>", "<end_of_utterance>"]
SPECIAL += ["<global-img>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|vision_start|>", "<|vision_end|>"]
SPECIAL += ["<|image_pad|>", "<|video_pad|>", *(f"<row_{r}_col_{c}>" for r in range(1, 7) for c in range(1, 7))]
IDS = {token: at for at, token in enumerate([*SPECIAL, *string.printable])}
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {**LAYERS, "vocab_size": 1400, "num_key_value_heads": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
VISION = {**LAYERS, "image_size": 64, "patch_size": 16}


def tokenizer():
    letters = Tokenizer(WordLevel(IDS, "<unk>"))
    letters.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    named = {f"{kind}_token": f"<{kind}>" for kind in ("pad", "bos", "eos", "unk")}
    return t.PreTrainedTokenizerFast(tokenizer_object=letters, additional_special_tokens=SPECIAL, **named)


def paligemma():
    config = t.PaliGemmaConfig(
        text_config=TEXT | {"model_type": "gemma", "head_dim": 16},
        vision_config=VISION | {"model_type": "siglip_vision_model"},
        image_token_index=IDS["<image>"],
        projection_dim=32,
        hidden_size=32,
    )
    images = t.SiglipImageProcessor(size={"height": 64, "width": 64})
    images.image_seq_length = 16
    return models.ColPali(config), models.ColPaliProcessor(images, tokenizer())


def qwen(config_class, model_class, processor_class, vision):
    config = config_class(
        text_config=TEXT | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}},
        vision_config={"depth": 1, "num_heads": 2, "hidden_size": 32, **vision},
        image_token_id=IDS["<|image_pad|>"],
        video_token_id=IDS["<|video_pad|>"],
        vision_start_token_id=IDS["<|vision_start|>"],
    )
    return model_class(config), processor_class(t.Qwen2VLImageProcessor(), tokenizer(), t.Qwen2VLVideoProcessor())


def tiled(config, model_class, processor_class):
    images = t.Idefics3ImageProcessor(size={"longest_edge": 192}, max_image_size={"longest_edge": 64})
    return model_class(config), processor_class(images, tokenizer(), image_seq_len=4)


FAMILIES = {
    "paligemma": paligemma,
    "qwen2_vl": lambda: qwen(t.Qwen2VLConfig, models.ColQwen2, models.ColQwen2Processor, {"embed_dim": 32}),
    "qwen2_5_vl": lambda: qwen(
        t.Qwen2_5_VLConfig,
        models.ColQwen2_5,
        models.ColQwen2_5_Processor,
        {"out_hidden_size": 32, "intermediate_size": 32, "fullatt_block_indexes": [0]},
    ),
    "idefics3": lambda: tiled(
        t.Idefics3Config(
            text_config=TEXT | {"model_type": "llama"},
            vision_config=VISION,
            image_token_id=IDS["<image>"],
            pad_token_id=0,
        ),
        models.ColIdefics3,
        models.ColIdefics3Processor,
    ),
    "modernvbert": lambda: tiled(
        t.ModernVBertConfig(
            text_config=TEXT | {"cls_token_id": 1, "sep_token_id": 2},
            vision_config=VISION,
            image_token_id=IDS["<image>"],
            pixel_shuffle_factor=2,
        ),
        models.ColModernVBert,
        models.ColModernVBertProcessor,
    ),
}


def save_mono_qwen(folder):
    """As published: an adapter with no processor of its own, on Qwen2-VL."""
    torch.manual_seed(0)
    config, words = FAMILIES["qwen2_vl"]()[0].config, tokenizer()
    words.add_tokens(["True", "False"])
    chat = "{% for p in messages[0].content %}{{ p.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}"
    images = t.Qwen2VLImageProcessor(size={"shortest_edge": 56**2, "longest_edge": 168**2})
    t.Qwen2VLProcessor(images, words, t.Qwen2VLVideoProcessor(), chat_template=chat).save_pretrained(folder / "base")
    t.Qwen2VLForConditionalGeneration(config).save_pretrained(folder / "base")
    base = t.Qwen2VLForConditionalGeneration.from_pretrained(folder / "base")
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    adapted.save_pretrained(folder / "mono")
    return str(folder / "mono"), adapted.eval()


def save(family, folder):
    torch.manual_seed(0)
    for part in FAMILIES[family]():
        part.save_pretrained(folder)
    return str(folder)
