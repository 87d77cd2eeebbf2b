"""PCA centers after its products if the means are small, else before. Results must be equal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reference
from kpca import PCA, StandardScaler
from reference import assert_same_columns

LAYOUTS = {
    "by row": np.ascontiguousarray,
    "by column": np.asfortranarray,
    "rows reversed": lambda rows: rows[::-1].copy()[::-1],
    "part of a wider table": lambda rows: np.hstack([rows, rows])[:, : rows.shape[1]],
    "every other column": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
}


def make_table(rows, columns, deviations):
    """Return rows with a decaying spectrum, and means `deviations` standard deviations from 0."""
    rng = np.random.default_rng(rows)
    signal = rng.normal(size=(rows, 12)) * 0.6 ** np.arange(12) @ rng.normal(size=(12, columns))
    signal += 1e-3 * rng.normal(size=signal.shape)
    return signal - signal.mean(0) + deviations * signal.std(0) * rng.choice([-1, 1], columns)


@pytest.mark.parametrize("deviations", [0, 3.9, 4.1, 1e6])
@pytest.mark.parametrize(
    ("shape", "solver"),
    [
        ((1301, 907), "lanczos"),
        ((907, 1301), "lanczos"),
        ((61, 3001), "gram"),
        ((3001, 61), "scatter"),
    ],
    ids=str,
)
def test_every_layout_matches_the_svd(shape, solver, deviations):
    rows = make_table(*shape, deviations)
    expected = reference.PCA(rows, 3)
    for arrange in LAYOUTS.values():
        model = PCA(3)
        assert_same_columns(model.fit_transform(arrange(rows)), expected.scores, 1e-7)
        assert_same_columns(model.transform(arrange(rows)), expected.scores, 1e-7)
        assert_allclose(model.components_, expected.components, atol=1e-7)
        assert model.fit_report_.solver == solver


@pytest.mark.parametrize("deviations", [0, 3.9, 1000])
@pytest.mark.parametrize("count", [3, 40])
def test_float32_scores_are_accurate_to_rounding(count, deviations):
    rows = make_table(700, 1100, deviations).astype(np.float32)
    model = PCA(count).fit(rows.astype(float))
    expected = (rows - model.mean_) @ model.components_.T
    assert_allclose(model.transform(rows), expected, atol=2e-6 * np.abs(expected).max())


def test_one_column_far_from_zero_does_not_reduce_accuracy():
    near = np.round(make_table(500, 20, 0) * 2**10)
    far = near + np.eye(20)[7] * 2**50
    model = PCA(3).fit(far)
    assert_allclose(model.transform(far), (far - model.mean_) @ model.components_.T, atol=1e-9)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_in_new_rows_is_reported(value):
    rows = make_table(500, 20, 1)
    model = PCA(3).fit(rows)
    rows[321, 5] = value
    with pytest.raises(ValueError, match=r"row 321\b"):
        model.transform(rows)


@pytest.mark.parametrize("rows", [2, 5, 127, 128, 129, 1000])
@pytest.mark.parametrize("first", [0, 1e4], ids=["plain", "outlier first"])
def test_variances_stay_accurate_far_from_zero(rows, first):
    steps = np.round(np.random.default_rng(rows).normal(size=(rows, 37)) * 2**10)
    steps[0] += first * 2**10
    assert_allclose(StandardScaler().fit(steps + 2**45).var_, steps.var(0), rtol=1e-12)
