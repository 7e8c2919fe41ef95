"""Budgets for each page, and truncated dimensions."""

import pickle

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from magic_vdb import Compressor, SettingsError
from magic_vdb.compression.budget import facet_gains
from tests import data


def varied(seed):
    """A page about 1 to 12 things."""
    rng = np.random.default_rng(seed)
    topics = rng.standard_normal((1 + seed % 12, data.DIM))
    return data.unit(topics[np.arange(60) % len(topics)] + 0.1 * rng.standard_normal((60, data.DIM)))


def error(pages, compressor):
    return sum((1 - (p @ f.T).max(1)).sum() for p, f in zip(pages, compressor.compress(pages), strict=True))


def test_a_gain_is_the_fall_in_squared_error():
    page = data.page(0)

    def squared(count):
        labels = fcluster(linkage(page, "ward"), count, "maxclust")
        return sum(((page[labels == k] - page[labels == k].mean(0)) ** 2).sum() for k in set(labels))

    np.testing.assert_allclose(facet_gains(page)[:6], -np.diff([squared(k) for k in range(1, 8)]), rtol=1e-3)


def test_the_mean_holds_on_a_stream_and_buys_less_error():
    fixed, sample, stream = Compressor(facets=5), list(map(varied, range(48))), list(map(varied, range(48, 144)))
    balanced = pickle.loads(pickle.dumps(fixed.balanced(sample, floor=2, ceiling=9)))
    assert sum(map(len, balanced.compress(sample))) == 5 * 48
    counts = [len(balanced.compress([page])[0]) for page in stream]
    assert counts == list(map(len, balanced.compress(stream)))
    assert (min(counts), max(counts) <= 9, np.mean(counts)) == (2, True, pytest.approx(5, rel=0.1))
    assert error(stream, balanced) < 0.9 * error(stream, fixed)
    assert len(balanced.compress([sample[0][:1]])[0]) == 1


@pytest.mark.parametrize(
    ("method", "pages", "limits", "message"),
    [
        ("ward", [], {}, "sample pages"),
        ("prune", [varied(0)], {}, "by itself"),
        *(("ward", [varied(0)], limits, "either side") for limits in [{"floor": 7}, {"ceiling": 5}, {"floor": 0}]),
    ],
)
def test_a_mean_that_cannot_be_met_is_refused(method, pages, limits, message):
    with pytest.raises(SettingsError, match=message):
        Compressor(method=method).balanced(pages, **limits)


@pytest.mark.parametrize("method", ["ward", "fit"])
def test_truncation_comes_before_compression_and_keeps_lengths(calibration, method):
    page, compressor = data.page(0), Compressor(calibration, method=method, dimensions=32)
    query = data.query(page)
    np.testing.assert_allclose(compressor.truncate(3 * query), 3 * data.unit(query[:, :32]), atol=1e-6)
    [facets] = compressor.compress([page])
    exact = (compressor.truncate(query) @ data.unit(page[:, :32]).T).max(1)
    assert facets.shape == (4, 32)
    assert np.abs((compressor.truncate(query) @ facets.T).max(1) - exact).mean() < 0.15
    with pytest.raises(ValueError, match="dimensions"):
        Compressor(dimensions=64).compress([page])
