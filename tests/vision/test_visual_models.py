"""These need colpali-engine and torchvision: see CONTRIBUTING.md."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

pytest.importorskip("colpali_engine")

import torch
import transformers

from magic_vdb import Compressor, SettingsError
from magic_vdb.encoders import (
    ColPaliEngineEncoder,
    SentenceTransformersEncoder,
    colpali_pooler,
    load_encoder,
    load_reranker,
)
from tests.documents.shell import run
from tests.vision import checkpoints

GRIDS = {"paligemma": (4, 4), "qwen2_vl": (4, 6), "qwen2_5_vl": (4, 6), "idefics3": (4, 6), "modernvbert": (4, 6)}


def picture(seed, size=(168, 112)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8))


def png(seed):
    picture(seed).save(data := io.BytesIO(), "png")
    return {"bytes": data.getvalue(), "path": None}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return checkpoints.save("qwen2_vl", tmp_path_factory.mktemp("qwen"))


@pytest.mark.parametrize("family", GRIDS)
def test_each_family_loads_strips_padding_and_gives_its_grid_and_attention(family, tmp_path):
    encoder = load_encoder(checkpoints.save(family, tmp_path), batch_size=2)
    assert isinstance(encoder, ColPaliEngineEncoder)
    pages = encoder.encode_pages([picture(0), picture(1, (56, 168)), picture(2)])
    page = encoder.inspect_page(picture(0), attention=True)
    np.testing.assert_allclose(pages[0], page.vectors, atol=1e-3)
    assert len(pages[1]) == len(encoder.encode_pages([picture(1, (56, 168))])[0])
    assert page.grid.shape == GRIDS[family]
    assert len(set(page.grid.flat)) == page.grid.size
    assert (len(page.attention), page.attention.sum()) == (len(page.vectors), pytest.approx(1, abs=1e-3))
    short, long = encoder.encode_queries(["tax", "tax rates"])
    assert len(long) - len(short) == 6

    # The patch that changes most is the one whose pixels changed.
    (changed := picture(0)).paste("red", (140, 84, 168, 112))
    moved = np.linalg.norm(encoder.inspect_page(changed).vectors - page.vectors, axis=1)[page.grid]
    assert moved.argmax() == moved.size - 1


def test_a_lora_adapter_is_loaded_on_its_base(qwen, tmp_path):
    import peft
    from colpali_engine.models import ColQwen2, ColQwen2Processor

    config = peft.LoraConfig(target_modules=["custom_text_proj"], init_lora_weights=False)
    peft.get_peft_model(ColQwen2.from_pretrained(qwen), config).save_pretrained(tmp_path)
    ColQwen2Processor.from_pretrained(qwen).save_pretrained(tmp_path)
    adapted, base = (load_encoder(str(name)).encode_queries(["tax"])[0] for name in (tmp_path, qwen))
    assert np.abs(adapted - base).max() > 0.01


def test_a_checkpoint_without_the_projection_is_refused(qwen, tmp_path):
    transformers.Qwen2VLModel(transformers.AutoConfig.from_pretrained(qwen)).save_pretrained(tmp_path)
    with pytest.raises(SettingsError, match="custom_text_proj"):
        load_encoder(str(tmp_path))


def test_an_adapter_on_a_base_without_the_projection_is_refused(qwen, tmp_path):
    import peft
    from colpali_engine.models import ColQwen2

    transformers.Qwen2VLModel(transformers.AutoConfig.from_pretrained(qwen)).save_pretrained(tmp_path / "base")
    base = ColQwen2.from_pretrained(tmp_path / "base")
    peft.get_peft_model(base, peft.LoraConfig(target_modules=["v_proj"])).save_pretrained(tmp_path / "adapter")
    with pytest.raises(SettingsError, match="custom_text_proj"):
        load_encoder(str(tmp_path / "adapter"))


def test_the_query_prefix_reaches_the_model(qwen):
    bare, prefixed = load_encoder(qwen), load_encoder(qwen, query_prefix="Query: ")
    np.testing.assert_allclose(prefixed.encode_queries(["tax"])[0], bare.encode_queries(["Query: tax"])[0], atol=1e-5)


def test_a_visual_model_through_sentence_transformers(tmp_path):
    model, processor = checkpoints.paligemma()
    transformers.ColPaliForRetrieval(transformers.ColPaliConfig(vlm_config=model.config)).save_pretrained(tmp_path)
    transformers.ColPaliProcessor(processor.image_processor, processor.tokenizer).save_pretrained(tmp_path)
    encoder = load_encoder(str(tmp_path))
    assert isinstance(encoder, SentenceTransformersEncoder)
    page = encoder.inspect_page(picture(0), attention=True)
    np.testing.assert_allclose(page.vectors, encoder.encode_pages([picture(0)])[0], atol=1e-3)
    assert (page.grid.shape, len(page.attention)) == ((4, 4), len(page.vectors))


def test_the_pooler_takes_a_padded_batch():
    pages = torch.nn.functional.normalize(torch.randn(2, 40, 48), dim=-1)
    pages[0, :20] = 0
    pooled = colpali_pooler(Compressor()).pool_embeddings(pages, padding=True, padding_side="left")
    assert pooled.any(-1).tolist() == [[False, False, True, True], [True] * 4]


def test_pages_are_rendered_indexed_and_drawn_on(qwen, tmp_path):
    (docs := tmp_path / "docs").mkdir()
    picture(0).save(docs / "scan.pdf", save_all=True, append_images=[picture(1)])
    picture(2).convert("RGBA").save(docs / "photo.PNG")
    (docs / "broken.jpg").write_bytes(b"no image")
    Image.new("RGB", (1000, 3)).save(docs / "sliver.png")
    Image.fromarray(np.arange(10_000, dtype=">u2").reshape(100, 100)).save(docs / "grey.tiff")
    where = "--db", f"qdrant:{tmp_path}/db", "--collection", "c"
    result = run("index", docs, *where, "--model", qwen, "--resolution", 700, "--json", code=1)
    assert (result["pages"], list(result["failed"])) == (4, [str(docs / "broken.jpg"), str(docs / "sliver.png")])
    assert len(run("index", docs, *where, "--json", code=1)["unchanged"]) == 3
    assert "resolution of 700" in run("index", docs, *where, "--resolution", 168, code=1)
    (docs / "grey.tiff").unlink()
    hits = run("search", "tax", *where, "--heatmaps", tmp_path / "maps", "--json")["hits"]
    hits = [hit for hit in hits if hit["heatmap"]]
    assert sorted((hit["file"][-3:], hit["page"]) for hit in hits) == [("PNG", 1), ("pdf", 1), ("pdf", 2)]
    assert all(Image.open(hit["heatmap"]).width > 100 for hit in hits)


def test_both_vidore_layouts_give_the_same_result(qwen, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    asked = {0: "tax", 1: "rates", 2: "debt"}
    pairs = [{"query": asked.get(at), "image": png(at % 4), "image_filename": f"{at % 4}.png"} for at in range(5)]
    tables = {
        "v1/data": pairs,
        "v2/corpus": [{"corpus-id": at, "image": png(at)} for at in range(4)],
        "v2/queries": [{"query-id": at, "query": text, "language": "english"} for at, text in asked.items()],
        "v2/qrels": [{"query-id": at, "corpus-id": at, "score": 1} for at in asked],
    }
    for name, rows in tables.items():
        (tmp_path / name).mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / name / "test-00000-of-00001.parquet")
    options = "--model", qwen, "--method", "chunk,prune", "--keep", 0.5, "--json"
    first, second = (run("evaluate", tmp_path / name, *options) for name in ("v1", "v2"))
    assert (first["pages"], first["queries"]) == (4, 3)
    assert json.dumps(first["setups"][0]["alone"]["ndcg"]) == json.dumps(second["setups"][0]["alone"]["ndcg"])


def test_mono_qwen_gives_the_odds_of_true_and_reorders_pages_indexed_by_their_grid(qwen, tmp_path):
    name, adapted = checkpoints.save_mono_qwen(tmp_path)
    reranker, processor = load_reranker(name), transformers.Qwen2VLProcessor.from_pretrained(tmp_path / "base")
    prompt = (
        "<|vision_start|><|image_pad|><|vision_end|>Assert the relevance of the previous image document to the "
        "following query, answer True or False. The query is: tax"
    )
    logits = adapted(**processor(text=prompt, images=picture(0), return_tensors="pt")).logits[0, -1].detach()
    true, false = logits[processor.tokenizer.convert_tokens_to_ids(["True", "False"])]
    assert reranker.score("tax", [picture(0)]) == pytest.approx([float(torch.sigmoid(true - false))], abs=1e-5)
    assert len(reranker.score("<|image_pad|>", [picture(0)])) == 1
    with pytest.raises(SettingsError, match="no MonoQwen2-VL"):
        load_reranker(qwen)

    picture(0).save(tmp_path / "scan.pdf", save_all=True, append_images=[picture(1), picture(2)])
    for method in ("chunk", "rows:columns", "prune-merge:auto"):
        where = "--db", f"qdrant:{tmp_path}/db", "--collection", method[:4]
        run("index", tmp_path / "scan.pdf", *where, "--model", qwen, "--resolution", 168, "--method", method)
        scores = [hit["rerank_score"] for hit in run("search", "tax", *where, "--reranker", name, "--json")["hits"]]
        assert (len(set(scores)), scores) == (3, sorted(scores, reverse=True))
