"""Nyström eigenvalues stay below the exact ones, and the error estimate tracks their error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kpca import KernelPCA

rng = np.random.default_rng


def make_mostly_zero_rows():
    X = rng(3).normal(size=(5000, 6))
    X[rng(4).random(5000) < 0.97] = 0
    return X


def make_rare_clusters():
    X = rng(5).normal(size=(20_000, 2))
    X[::2000] = 0.01 * X[::2000] + 40
    return X


CASES = {
    "heavy tails": (lambda: rng(10).standard_t(3, (5000, 3)), 1000, {"gamma": 0.02}),
    "lognormal": (lambda: rng(0).lognormal(size=(30_000, 2)), 1000, {}),
    "few landmarks": (lambda: rng(0).lognormal(size=(30_000, 2)), 25, {}),
    "rare cluster": (make_rare_clusters, 10, {"gamma": 0.05}),
    "zero rows": (make_mostly_zero_rows, 20, {"kernel": "laplacian"}),
    "integer grid": (
        lambda: rng(2).integers(5, size=(4000, 3)).astype(float),
        60,
        {"kernel": "laplacian", "gamma": 2.0},
    ),
    "polynomial": (lambda: rng(7).standard_t(3, (3000, 4)), 100, {"kernel": "poly"}),
}


@pytest.mark.parametrize("name", CASES)
def test_eigenvalues_are_below_the_exact_ones_by_at_most_the_estimate(name):
    make_table, landmark_count, settings = CASES[name]
    X, settings = make_table(), {"kernel": "rbf", **settings}
    exact = KernelPCA(5, **settings).fit(X).eigenvalues_
    model = KernelPCA(5, n_landmarks=landmark_count, **settings).fit(X)
    errors = 1 - model.eigenvalues_ / exact
    assert errors.min() > -1e-9
    assert errors.max() <= model.fit_report_.error_estimate + 1e-9
    assert model.fit_report_.error_estimate <= max(10 * errors.max(), 1e-4)


def test_heavy_tails_give_the_exact_leading_eigenvalue():
    X = rng(10).standard_t(3, (5000, 3))
    model = KernelPCA(5, kernel="rbf", gamma=0.02, n_landmarks=1000).fit(X)
    assert model.eigenvalues_[0] == pytest.approx(267.06, abs=0.005)
    assert model.explained_variance_ratio_.sum() < 1


def test_scores_of_a_long_heavy_tailed_table_are_bounded():
    model = KernelPCA(5, kernel="rbf", n_landmarks=1000)
    scores = model.fit_transform(rng(0).lognormal(size=(100_000, 2)))
    assert model.eigenvalues_[4] == pytest.approx(3491, abs=1)
    assert np.linalg.norm(scores, axis=1).max() < np.sqrt(2)


def test_estimate_is_small_for_an_accurate_fit():
    X = rng(1).normal(size=(100_000, 3))
    model = KernelPCA(5, kernel="rbf", gamma="median", n_landmarks=1000, standardize=True).fit(X)
    assert model.fit_report_.error_estimate < 2e-5


def test_median_gamma_does_not_depend_on_solver_seed_or_chunks():
    da = pytest.importorskip("dask.array")
    dd = pytest.importorskip("dask.dataframe")
    X = rng(6).standard_t(3, (5000, 2))
    expected = KernelPCA(2, kernel="rbf", gamma="median").fit(X).gamma_
    chunked = da.from_array(X, chunks=(700, 2))
    for seed, table in enumerate([X, X, chunked, dd.from_dask_array(chunked)]):
        model = KernelPCA(2, kernel="rbf", gamma="median", n_landmarks=20, random_state=seed)
        assert_allclose(model.fit(table).gamma_, expected, rtol=1e-12)


def test_estimate_of_a_sketched_fit_excludes_the_mean_of_the_features():
    centers = 2 * rng(7).normal(size=(10, 12))
    latent = rng(8).normal(size=(20_000, 12)) + np.tile(centers, (2000, 1))
    X = np.tanh(latent @ rng(9).normal(size=(12, 64)) / 4)
    X = (X + 0.2 * rng(10).normal(size=X.shape)) / X.std(0)
    exact = KernelPCA(10, kernel="rbf").fit(X).eigenvalues_
    model = KernelPCA(10, kernel="rbf", n_landmarks=200).fit(X)
    error = np.max(1 - model.eigenvalues_ / exact)
    assert error <= model.fit_report_.error_estimate <= 4 * error
