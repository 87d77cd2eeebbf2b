import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kpca import bincount, counting_sort


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "i8", "u8", "f4", "f8"])
@pytest.mark.parametrize("count", [0, 1, 500])
def test_results_match_numpy(dtype, count):
    rng = np.random.default_rng(count)
    x = rng.integers(100, size=2 * count).astype(dtype)[::2]
    whole, weights = x.astype(int), rng.standard_normal(count)
    assert_array_equal(bincount(x), np.bincount(whole), strict=True)
    assert_array_equal(bincount(x, weights, 120), np.bincount(whole, weights, 120))
    assert_array_equal(counting_sort(x), np.sort(x), strict=True)


@pytest.mark.parametrize("function", [bincount, counting_sort])
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ([0, -1], ValueError, r"non-negative whole .* position 1 .* is -1"),
        ([0, 1, 2.5], ValueError, r"position 2 .* is 2\.5"),
        ([np.nan], ValueError, "NaN"),
        ([np.inf], ValueError, "inf"),
        ([[1]], ValueError, "one dimension"),
        (["1"], ValueError, "real numbers"),
        ([0, 10**15], MemoryError, "range is too large"),
        ([2**64 - 1], MemoryError, "range is too large"),
        ([1e300], MemoryError, "range is too large"),
    ],
)
def test_invalid_count_input_is_reported(function, x, error, message):
    with pytest.raises(error, match=message):
        function(x)


def test_bad_weights_and_lengths_are_reported():
    with pytest.raises(ValueError, match="weights must have the same length"):
        bincount([1, 2], weights=[1.0])
    with pytest.raises(ValueError, match="minlength"):
        bincount([1], minlength=-1)
    with pytest.raises(MemoryError):
        bincount([1], minlength=10**15)
