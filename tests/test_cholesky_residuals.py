"""The Cholesky solver meets the residual tolerance on tables with many rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import rbf_kernel

from kpca import KernelPCA

ROW_COUNT = 8000
_rng = np.random.default_rng(0)
CASES = {
    "rings": (make_circles(ROW_COUNT, factor=0.2, noise=0.1, random_state=0)[0], 2, 2.0),
    "many components": (_rng.uniform(size=(ROW_COUNT, 2)), 20, 10.0),
    "heavy tails": (_rng.standard_t(4, size=(ROW_COUNT, 2)), 3, 0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_true_residuals_are_within_those_reported(name):
    X, count, gamma = CASES[name]
    model = KernelPCA(count, kernel="rbf", gamma=gamma).fit(X)
    values, vectors, report = model.eigenvalues_, model.eigenvectors_, model.fit_report_
    products = np.vstack([rbf_kernel(part, X, gamma=gamma) @ vectors for part in np.split(X, 8)])
    residual = np.linalg.norm((products - products.mean(axis=0)) / values - vectors, axis=0).max()
    assert report.solver == "cholesky"
    assert residual <= report.residual + 1e-10 and report.residual <= 1e-8

    far = np.random.default_rng(1).uniform(-2, 2, size=(500, 2)) * np.abs(X).max()
    expected = (rbf_kernel(far, X, gamma=gamma) @ vectors - products.mean(axis=0)) / np.sqrt(values)
    assert_allclose(model.transform(far), expected, rtol=0, atol=1e-6)


def compute_centered_product(X, vectors, gamma):
    """`H K vectors`, from direct differences, on the distinct rows of X only."""
    distinct, inverse = np.unique(X, axis=0, return_inverse=True)
    totals = np.zeros((len(distinct), vectors.shape[1]))
    np.add.at(totals, inverse.ravel(), vectors - vectors.mean(axis=0))
    kernel = np.expm1(-gamma * cdist(distinct, distinct, "sqeuclidean"))
    products = (kernel @ totals)[inverse.ravel()]
    return products - products.mean(axis=0)


# The pivot tolerance is relaxed from 30,000 rows, and further with every 1,200 rows.
@pytest.mark.parametrize("row_count", [15_000, 29_999, 30_000, 120_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("count", "gamma"), [(3, 1.0), (14, 0.05)])
def test_residuals_of_the_returned_scores_meet_the_tolerance(row_count, dtype, count, gamma):
    rng = np.random.default_rng(row_count)
    distinct = rng.standard_t(6, size=(1500, 2)) * [1, 0.5]
    X = distinct[rng.integers(1500, size=row_count)].astype(dtype)
    model = KernelPCA(count, kernel="rbf", gamma=gamma)
    scores = model.fit_transform(X).astype(float)
    values = np.square(scores).sum(axis=0)
    vectors = scores / np.sqrt(values)
    products = compute_centered_product(X.astype(float), vectors, gamma)
    residuals = np.linalg.norm(products - values * vectors, axis=0)
    tolerance, roundoff = (1e-8, 1e-14) if dtype == np.float64 else (1e-4, 2e-7)
    assert model.fit_report_.solver == "cholesky"
    assert model.fit_report_.residual <= tolerance
    assert np.all(residuals <= model.fit_report_.residual * values + roundoff * values[0])
    assert_allclose(model.transform(X[:500]), scores[:500], rtol=0, atol=tolerance)


def test_components_far_below_the_first_meet_the_tolerance():
    X = np.random.default_rng(0).uniform(size=(3000, 1))
    model = KernelPCA(6, kernel="rbf", gamma=3).fit(X)
    values, vectors = model.eigenvalues_, model.eigenvectors_
    products = compute_centered_product(X, vectors, 3)
    residuals = np.linalg.norm(products - values * vectors, axis=0)
    assert model.fit_report_.solver == "cholesky" and values[-1] < 1e-4 * values[0]
    assert np.all(residuals <= 1e-8 * values + 1e-14 * values[0])
