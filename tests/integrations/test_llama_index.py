from contextlib import closing

import pytest
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

from magic_vdb import SettingsError
from magic_vdb.integrations.llama_index import MagicVectorStore


def node(text, document, **metadata):
    source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id=document)}
    return TextNode(id_=text, text=text, metadata=metadata, relationships=source)


def where(*filters, condition="and"):
    return MetadataFilters(
        filters=[MetadataFilter(key=k, operator=o, value=v) for k, o, v in filters], condition=condition
    )


async def test_nodes_are_added_searched_filtered_and_deleted(arguments):
    nodes = [node("red fox", "one", year=2020, doc_id=7), node("red hen", "one", year=2021), node("blue fox", "two")]
    with closing(MagicVectorStore(**arguments)) as store:
        index = store.as_index()
        index.insert_nodes(nodes[:2])
        await index.ainsert_nodes(nodes[2:])

        async def found(**options):
            retriever = index.as_retriever(similarity_top_k=5, **options)
            hits = retriever.retrieve("red fox")
            assert hits == await retriever.aretrieve("red fox")
            return {hit.node_id for hit in hits}

        [best] = index.as_retriever(similarity_top_k=1).retrieve("red fox")
        assert (best.node, best.score) == (nodes[0], pytest.approx(2, abs=1e-3))
        assert await found(filters=where(("year", ">", 2020))) == {"red hen"}
        assert await found(filters=where(("doc_id", "==", 7), ("year", "in", [2021]), condition="or")) == {
            "red fox",
            "red hen",
        }
        assert await found(filters=where(("year", ">=", 0), condition="not")) == {"blue fox"}
        assert await found(doc_ids=["one"], filters=where(("year", "!=", 2020))) == {"red hen"}
        assert await found(filters=where(condition="or")) == set()
        with pytest.raises(SettingsError, match="text_match"):
            await found(filters=where(("year", "text_match", "20")))

        assert await store.aget_nodes(["blue fox", "none"]) == nodes[2:]
        await store.adelete_nodes(filters=where(("year", "==", 2021)))
        index.delete_ref_doc("two")
        assert await found() == {"red fox"}
        await store.aclear()
        assert await found() == set()
