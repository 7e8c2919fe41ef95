"""`TextStore`, and what a filter means on every database."""

import operator
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from magic_vdb import PageError, SettingsError, Text, TextStore

SERVERS = ["qdrant-edge", "qdrant", "milvus", "old-rows", "docker-qdrant", "docker-milvus"]
VALUES = {
    "tenant": ["a", "b", 'a" or "1" == "1', "é\\"],
    "a key.with [signs]": [1, 2, 30],
    "price": [0.5, 1.25, -3.5],
    "text": [True, False],
    "page_id": [["x"], ["x", "y"], ["z"]],
}
RELATIONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def drawn(rng, depth=2):
    """A filter, and what it means."""
    if depth and rng.random() < 0.5:
        joint, parts = rng.choice(["$and", "$or", "$nor"]), [drawn(rng, depth - 1) for _ in range(rng.randrange(3))]
        joined = {"$and": all, "$or": any, "$nor": lambda holding: not any(holding)}[joint]
        return {joint: [part for part, _ in parts]}, lambda metadata: joined(means(metadata) for _, means in parts)
    key = rng.choice([*VALUES])
    values = rng.sample(["x", "y", "z"] if key == "page_id" else VALUES[key], rng.choice([1, 2]))
    if type(values[0]) in (int, float) and rng.random() < 0.5:
        name = rng.choice([*RELATIONS])
        return {key: {name: values[0]}}, lambda metadata: key in metadata and RELATIONS[name](metadata[key], values[0])

    def has(metadata):
        held = metadata.get(key)
        return any(one in values for one in (held if isinstance(held, list) else [held]))

    if rng.random() < 0.5:
        return {key: values if values[1:] else values[0]}, has
    return {key: {"$nin": values} if values[1:] else {"$ne": values[0]}}, lambda metadata: not has(metadata)


@pytest.mark.parametrize("address", SERVERS, indirect=True)
@pytest.mark.parametrize("keep_originals", [True, False])
def test_a_filter_means_the_same_everywhere(arguments, keep_originals):
    rng = random.Random(0)
    texts = [
        Text(f"word{at} and more", {k: rng.choice(some) for k, some in VALUES.items() if rng.random() < 0.7}, f"t{at}")
        for at in range(12)
    ]
    with TextStore(**arguments, keep_originals=keep_originals) as store:
        store.add(texts)
        read = store.get([text.id for text in texts])
        assert (read, {type(text.metadata.get("text", True)) for text in read}) == (texts, {bool})
        for condition, means in (drawn(rng) for _ in range(40)):
            expected = {text.id for text in texts if means(text.metadata)}
            assert {text.id for text in store.get(filter=condition)} == expected, condition
            assert {text.id for text in store.search("and", 20, condition)} == expected, condition
        store.delete(filter={"tenant": "a"})
        assert {text.id for text in store.get()} == {text.id for text in texts if text.metadata.get("tenant") != "a"}


def test_threads_share_a_store_and_the_first_of_them_creates_it(arguments):
    def work(number):
        [key] = store.add([Text(f"word{number} more", {"n": number})])
        return store.search(f"word{number}", 1)[0].id == key

    with TextStore(**arguments) as store, ThreadPoolExecutor(4) as pool:
        assert (store.search("word"), store.get(), store.delete(["a"])) == ([], [], None)
        assert all(pool.map(work, range(8)))
        assert len(store.get()) == 8


@pytest.mark.parametrize("address", ["milvus"], indirect=True)
def test_a_text_that_milvus_cannot_hold_leaves_the_earlier_one(arguments):
    with TextStore(**arguments) as store:
        store.add([first := Text("short", id="a")])
        with pytest.raises(PageError, match="Milvus holds 65,536"):
            store.add([Text("x" * 70_000, id="a")])
        assert store.get(["a"]) == [first]


@pytest.mark.parametrize("address", ["qdrant-edge"], indirect=True)
@pytest.mark.parametrize(
    "condition", [{"a": None}, {"a": 2**63}, {"a": {}}, {"a": {"$like": "b"}}, {"a": {"$gt": "b"}}, "a == 1"]
)
def test_a_filter_that_is_not_understood_is_refused(arguments, condition):
    with TextStore(**arguments) as store:
        store.add([Text("word", {"a": 1})])
        for call in (
            lambda: store.search("word", filter=condition),
            lambda: store.delete(filter=condition),
            store.delete,
        ):
            with pytest.raises(SettingsError):
                call()
        assert len(store.get()) == 1
