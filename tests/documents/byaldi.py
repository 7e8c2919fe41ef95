"""Write a folder as byaldi 0.0.7 writes an index."""

import gzip
import json

import torch


def write(folder, pages, model="vidore/colpali-v1.2"):
    """Each document has two pages."""
    (folder / "embeddings").mkdir(parents=True, exist_ok=True)
    for start in range(0, len(pages), 500):
        tensors = [torch.tensor(page, dtype=torch.bfloat16) for page in pages[start : start + 500]]
        torch.save(tensors, folder / "embeddings" / f"embeddings_{start}.pt")
    documents = range(-(-len(pages) // 2))
    for name, content in {
        "index_config": {"model_name": model, "full_document_collection": False, "library_version": "0.0.7"},
        "embed_id_to_doc_id": {at: {"doc_id": at // 2, "page_id": 1 + at % 2} for at in range(len(pages))},
        "doc_ids_to_file_names": {number: f"docs/{number}.pdf" for number in documents},
        "metadata": {number: {"year": 2020 + number} for number in documents},
    }.items():
        (folder / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
