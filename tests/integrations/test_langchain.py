from contextlib import closing

import pytest
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from magic_vdb import SettingsError
from magic_vdb.integrations.langchain import MagicVectorStore


class TestLangChainsOwnSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, arguments):
        with closing(MagicVectorStore(**arguments)) as store:
            yield store


async def test_a_retriever_keeps_to_its_filter(arguments):
    texts, metadata = ["red fox", "red hen", "blue fox"], [{"tenant": "a"}, {"tenant": "b"}, {"tenant": "b"}]
    with closing(MagicVectorStore.from_texts(texts, arguments.pop("model"), metadata, **arguments)) as store:
        retriever = store.as_retriever(search_kwargs={"k": 1, "filter": {"tenant": "b"}})
        for found in (retriever.invoke("fox"), await retriever.ainvoke("fox")):
            assert [(one.page_content, one.metadata) for one in found] == [("blue fox", {"tenant": "b"})]
        with pytest.raises(SettingsError, match="takes filter="):
            store.similarity_search("fox", expr="tenant == 'b'")
        await store.adelete(filter={"tenant": "b"})
        [(left, score)] = await store.asimilarity_search_with_score("red fox")
        assert (left.page_content, score) == ("red fox", pytest.approx(2, abs=1e-3))
