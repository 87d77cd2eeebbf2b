"""PCA at and beyond the numerical rank, for every way that the rows can arrive."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits

import reference
from kpca import PCA, IncrementalPCA, KernelPCA

DIGITS, LABELS = load_digits(return_X_y=True)


def fit_incrementally(X, **parameters):
    model = IncrementalPCA(**parameters)
    for batch in np.array_split(X, 3):
        model.partial_fit(batch)
    return model


def fit_streamed(X, **parameters):
    return PCA(**parameters).fit(da.from_array(X, (len(X) // 3, -1)))


FITS = {
    "dense": lambda X, **parameters: PCA(**parameters).fit(X),
    "sparse": lambda X, **parameters: PCA(**parameters).fit(sparse.csr_array(X)),
    "incremental": fit_incrementally,
    "streamed": fit_streamed,
}
each_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def assert_orthonormal(model):
    axes = model.components_
    assert_allclose(axes @ axes.T, np.eye(len(axes)), atol=1e3 * np.finfo(axes.dtype).eps)


@each_fit
@each_dtype
@pytest.mark.parametrize("n_components", [0.99, 15, None])
def test_constant_columns_match_the_svd(fit, dtype, n_components):
    for seed in range(30, 40):
        X = np.random.default_rng(seed).normal(size=(40, 30)).astype(dtype)
        X[:, ::2] = 0
        model = fit(X, n_components=n_components)
        rank = min(model.n_components_, 15)
        expected = reference.PCA(X, rank)
        assert_orthonormal(model)
        reference.assert_same_columns(
            model.components_[:rank].T, expected.components.T, up_to_sign=True
        )
        assert_allclose(model.explained_variance_[:rank], expected.variances, rtol=1e-6)
        assert_array_equal(model.explained_variance_[rank:], 0)


@each_fit
@each_dtype
def test_one_hot_blocks_each_lose_one_dimension(fit, dtype):
    rng = np.random.default_rng(0)
    # The last level of each block never occurs.
    X = np.hstack([np.eye(size + 1)[rng.integers(size, size=900)] for size in (3, 5, 8)])
    model = fit(X.astype(dtype))
    assert_orthonormal(model)
    assert np.count_nonzero(model.explained_variance_) == 2 + 4 + 7


@each_fit
def test_scores_of_digits_are_bounded_by_the_distance_from_the_mean(fit):
    threes = DIGITS[LABELS == 3]
    model, rank = fit(threes), np.linalg.matrix_rank(threes - threes.mean(0))
    assert_orthonormal(model)
    distances = np.linalg.norm(DIGITS - threes.mean(0), axis=1)
    assert_allclose(np.linalg.norm(model.transform(DIGITS), axis=1), distances, rtol=1e-10)
    whitened = fit(threes, whiten=True)
    assert_array_equal(whitened.transform(DIGITS)[:, rank:], 0)
    assert_allclose(whitened.transform(threes)[:, :rank].std(0, ddof=1), 1, rtol=1e-8)


@each_dtype
def test_linear_kernel_keeps_the_rank(dtype):
    assert KernelPCA().fit(DIGITS[LABELS == 0].astype(dtype)).n_components_ == 48


@each_fit
@each_dtype
def test_whitening_zeroes_the_rounding_error_of_proportions(fit, dtype):
    X = np.random.default_rng(0).dirichlet(np.ones(3), 50).astype(dtype)
    assert fit(X, whiten=True).transform(np.full((1, 3), 0.333, dtype))[0, 2] == 0


@each_dtype
def test_proportions_lose_one_dimension_in_every_solver(dtype, tmp_path):
    X = np.random.default_rng(0).dirichlet(np.ones(3), 50).astype(dtype)
    np.save(tmp_path / "rows.npy", X)
    assert KernelPCA().fit(X).n_components_ == 2
    assert KernelPCA().fit(np.load(tmp_path / "rows.npy", mmap_mode="r")).n_components_ == 2
    assert fit_incrementally(X, n_components=3, truncated=True).explained_variance_[2] == 0
    wide = PCA(2).fit(np.tile(X, 40))
    assert (wide.fit_report_.solver, wide.noise_variance_) == ("gram", 0)


def test_float32_keeps_a_column_in_small_units_and_one_far_from_zero():
    rng = np.random.default_rng(0)
    X = np.c_[
        1e6 * rng.normal(size=500), 1e7 + rng.integers(2, size=500), rng.normal(size=500) / 1e3
    ]
    X = X.astype(np.float32)
    assert_allclose(PCA().fit(X).explained_variance_, reference.PCA(X, 3).variances, rtol=1e-5)


def test_pickled_incremental_fit_keeps_the_precision_of_its_rows():
    X = np.random.default_rng(0).dirichlet(np.ones(3), 50).astype(np.float32)
    assert pickle.loads(pickle.dumps(fit_incrementally(X))).explained_variance_[2] == 0


def test_outlier_in_the_first_row_adds_no_streamed_component():
    X = np.random.default_rng(0).normal(size=(400_000, 2))
    X[0] = 1e5, 3e4
    X = np.c_[X, X @ [0.3, 0.7], X @ [1.1, -0.2]]
    assert np.count_nonzero(IncrementalPCA().fit(X).explained_variance_) == 2
