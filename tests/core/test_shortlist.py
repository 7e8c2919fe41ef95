import pytest

from magic_vdb import Compressor
from magic_vdb.store.coverage import Gaps
from magic_vdb.store.shortlist import Shortlist


@pytest.mark.parametrize(
    ("rerank", "settings", "wanted", "depth"),
    [
        (True, {"method": "fit"}, 10, 100),
        (True, {"method": "fit", "keep": 0.5}, 10, 100),
        (True, {"method": "fit", "keep": 0.005}, 10, 200),
        (True, {"method": "ward", "facets": 1}, 10, 1600),
        (True, {"method": "fit"}, 50, 200),
        (True, {"method": "ward"}, 10, 400),
        (30, {}, 10, 30),
        (30, {}, 50, 50),
        (False, {}, 10, 10),
    ],
)
def test_the_depth_follows_the_method_the_budget_and_the_request(calibration, rerank, settings, wanted, depth):
    assert Shortlist(rerank, Compressor(calibration, **settings).settings, Gaps()).depth(wanted) == depth
