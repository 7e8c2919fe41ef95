"""The stamp that ties facets to their page, and the seal that tells facets from a page."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from magic_vdb.store.seal import is_sealed, sealed
from magic_vdb.store.stamp import same_source, stamp
from tests import data

pages = st.builds(data.page, st.integers(0, 10**6), st.sampled_from([1, 7, 1030, 8191]))


@given(pages)
def test_a_stamp_survives_float16_and_notices_one_row(page):
    changed = np.concatenate([page[:-1], data.page(10**7, rows=1)])
    assert same_source(stamp({"": page}), stamp({"": page.astype(np.float16).astype(np.float32)}))
    assert not same_source(stamp({"": page}), stamp({"": changed}))
    assert not same_source(stamp({"": page}), stamp({"other": page}))


@given(pages)
def test_a_seal_costs_one_rounding_step_and_survives_json(page):
    marked = sealed(page)
    np.testing.assert_array_max_ulp(marked, page, 1)
    assert is_sealed(np.array([[float(str(value)) for value in row] for row in sealed(page[:9])], np.float32))
    assert not is_sealed(page)
    assert not is_sealed(marked[:, ::-1])


def test_tiny_pages_are_not_taken_for_facets():
    rows = data.page(0, rows=2000, dim=4)[:, None]
    assert not any(map(is_sealed, rows))
    assert all(is_sealed(sealed(row)) for row in rows)
