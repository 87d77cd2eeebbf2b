import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import reference
from kpca import PCA, IncrementalPCA, StandardScaler
from reference import assert_same_columns


def make_table(rows, columns):
    rng = np.random.RandomState(0)
    signal = rng.randn(rows, 5) * [9, 7, 5, 3, 2] @ rng.randn(5, columns)
    return signal + rng.randn(rows, columns) + 100


X = make_table(200, 12)


@pytest.mark.parametrize("shape", [(3000, 8), (30, 20_000), (900, 700)], ids=str)
def test_each_shape_matches_the_svd(shape):
    rows = make_table(*shape)
    model, expected = PCA(4, max_memory=100e6), reference.PCA(rows, 4)
    assert_same_columns(model.fit_transform(rows), expected.scores)
    assert_allclose(model.components_, expected.components, atol=1e-8)
    assert model.fit_report_.exact


def test_loadings_of_standardized_columns_are_their_correlations_with_the_scores():
    model = PCA(3, standardize=True)
    correlations = np.corrcoef(model.fit_transform(X).T, X.T)[:3, 3:]
    assert_allclose(model.loadings_ * np.sqrt(199 / 200), correlations, atol=1e-10)


def test_standardize_equals_a_preceding_scaler():
    inside = PCA(3, standardize=True).fit_transform(X)
    assert_same_columns(inside, PCA(3).fit_transform(StandardScaler().fit_transform(X)), 1e-10)


@pytest.mark.parametrize("whiten", [False, True])
def test_reconstruction_error_is_the_distance_to_the_round_trip(whiten):
    model = PCA(3, whiten=whiten).fit(X)
    residuals = X - model.inverse_transform(model.transform(X))
    assert_allclose(model.reconstruction_error(X), (residuals**2).sum(1), rtol=1e-9)


def test_score_is_a_gaussian_log_density():
    model = PCA(3).fit(X)
    assert_allclose(model.get_covariance(), sklearn.decomposition.PCA(3).fit(X).get_covariance())
    density = stats.multivariate_normal(model.mean_, model.get_covariance())
    assert_allclose(model.score_samples(X), density.logpdf(X), rtol=1e-10)


def test_mle_finds_the_latent_rank():
    assert PCA("mle").fit(X).n_components_ == 5


def test_scores_of_the_wrong_width_are_rejected():
    with pytest.raises(ValueError, match="columns"):
        PCA(3).fit(X).inverse_transform(np.zeros((2, 4)))


class TestIncremental:
    def test_model_follows_each_batch(self):
        model = IncrementalPCA(3)
        for end in [50, 100, 150]:
            model.partial_fit(sparse.csr_array(X[end - 50 : end]))
            assert model.n_samples_seen_ == end
            assert_allclose(model.components_, reference.PCA(X[:end], 3).components, atol=1e-9)
            assert_allclose(model.var_, X[:end].var(0))

    def test_bad_batch_does_not_change_the_result(self):
        model = IncrementalPCA(3).partial_fit(X[:100])
        with pytest.raises(ValueError, match="NaN"):
            model.partial_fit(np.r_[X, np.full((1, 12), np.nan)])
        expected = IncrementalPCA(3).partial_fit(X[:100]).partial_fit(X[100:])
        assert_array_equal(model.partial_fit(X[100:]).components_, expected.components_)

    def test_data_too_wide_error_suggests_the_truncated_update(self):
        rows = make_table(200, 5000)
        with pytest.raises(MemoryError, match="truncated"):
            IncrementalPCA(5, max_memory=50e6).fit(rows)
        model = IncrementalPCA(5, max_memory=50e6, truncated=True, batch_size=40).fit(rows)
        assert not model.fit_report_.exact
        assert_allclose(model.explained_variance_, reference.PCA(rows, 5).variances, rtol=1e-3)
