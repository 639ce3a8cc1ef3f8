"""The short cuts give what numpy gives."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from engine.core.arrays import floats, numbered


@given(st.lists(st.integers(-9, 9)) | st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_keys_are_numbered_in_order(keys):
    keys = np.array(keys, np.int64)
    for found, expected in zip(numbered(keys), np.unique(keys, return_inverse=True), strict=True):
        assert found.tolist() == expected.tolist()


@given(st.lists(st.none() | st.floats() | st.integers(-(2**70), 2**70)))
def test_numbers_become_floats(numbers):
    np.testing.assert_array_equal(floats(numbers), np.array(numbers, np.float64))
