import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import make_circles

import reference
from kpca import PCA, KernelPCA, StandardScaler, _tables, polynomial_features
from reference import assert_same_columns

rng = np.random.RandomState(0)
X, NEW = (rng.rand(rows, 6) * np.arange(1, 7) * (rng.rand(rows, 6) < 0.9) for rows in (400, 30))


@pytest.mark.filterwarnings("ignore:the kernel is indefinite")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "linear"},
        {"kernel": "rbf", "gamma": 0.1},
        {"kernel": "laplacian"},
        {"kernel": "chi2", "gamma": 0.3},
        {"kernel": "cosine"},
        {"kernel": "poly"},
        {"kernel": "poly", "degree": 2.5, "gamma": 0.2, "coef0": 0.5},
        {"kernel": "sigmoid", "gamma": 0.01, "coef0": 0},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:the variance ratios are unknown")
def test_each_kernel_matches_the_reference(settings, form):
    model, expected = KernelPCA(4, **settings), reference.KernelPCA(X, 4, **settings)
    assert_same_columns(model.fit_transform(form(X)), expected.scores)
    assert_same_columns(model.transform(form(NEW)), expected.transform(NEW))
    assert_same_columns(model.eigenvectors_, expected.eigenvectors)
    assert_allclose(model.eigenvalues_, expected.eigenvalues, rtol=1e-8)
    assert_allclose(model.explained_variance_, expected.eigenvalues / 399, rtol=1e-8)
    is_indefinite = settings["kernel"] == "sigmoid" or settings.get("degree") == 2.5
    expected_ratios = np.nan if is_indefinite else expected.ratios
    assert_allclose(model.explained_variance_ratio_, expected_ratios, rtol=1e-8)
    assert model.fit_report_.exact
    assert model.fit_report_.residual <= 1e-8


def test_gamma_rules():
    def fit_gamma(kernel, rule):
        return KernelPCA(2, kernel=kernel, gamma=rule).fit(X[:30]).gamma_

    assert fit_gamma("rbf", None) == 1 / 6
    assert fit_gamma("rbf", "scale") == pytest.approx(1 / (6 * X[:30].var()))
    assert fit_gamma("rbf", "median") == pytest.approx(1 / np.median(pdist(X[:30], "sqeuclidean")))
    assert fit_gamma("laplacian", "median") == pytest.approx(
        1 / np.median(pdist(X[:30], "cityblock"))
    )


def test_standardize_equals_a_preceding_scaler():
    scaler = StandardScaler().fit(X)
    inside = KernelPCA(3, kernel="rbf", standardize=True).fit(X).transform(NEW)
    outside = KernelPCA(3, kernel="rbf").fit(scaler.transform(X)).transform(scaler.transform(NEW))
    assert_same_columns(inside, outside)


def test_linear_kernel_inverts_exactly():
    model = KernelPCA(standardize=True).fit(X)
    assert_allclose(model.inverse_transform(model.transform(NEW)), NEW, atol=1e-10)


def test_reconstruction_error_is_the_distance_in_feature_space():
    model = KernelPCA(3, kernel="poly", degree=2, gamma=0.5).fit(X)
    lifted, new = (polynomial_features(rows, 2, gamma=0.5, coef0=1) for rows in (X, NEW))
    expected = ((new - lifted.mean(0)) ** 2).sum(1) - (model.transform(NEW) ** 2).sum(1)
    assert_allclose(model.reconstruction_error(NEW), expected, rtol=1e-7)


@pytest.mark.parametrize(("degree", "gamma", "coef0"), [(1, 1, 0), (2, 1, 0), (3, 0.2, 1.5)])
def test_pca_of_the_explicit_map_is_kernel_pca(degree, gamma, coef0):
    lifted = polynomial_features(X, degree, gamma, coef0)
    assert_allclose(lifted @ lifted.T, (gamma * X @ X.T + coef0) ** degree, rtol=1e-12)
    implicit = KernelPCA(4, kernel="poly", degree=degree, gamma=gamma, coef0=coef0)
    assert_same_columns(PCA(4).fit_transform(lifted), implicit.fit_transform(X), up_to_sign=True)


def test_later_changes_to_the_rows_or_scores_do_not_affect_the_model():
    rows, model = X.copy(), KernelPCA(2, kernel="rbf")
    scores = model.fit_transform(rows)
    expected = scores.copy()
    rows[:], scores[:] = 0, 0
    assert_array_equal(model.X_fit_, X)
    assert_allclose(model.eigenvectors_ * np.sqrt(model.eigenvalues_), expected)
    assert_same_columns(model.transform(X), expected)


def test_small_budget_does_not_change_the_result():
    rows = np.random.RandomState(0).randn(3000, 20) * np.linspace(2, 0.5, 20)
    bounded = KernelPCA(3, kernel="rbf", gamma=0.01, max_memory=20e6).fit_transform(rows)
    assert_same_columns(bounded, KernelPCA(3, kernel="rbf", gamma=0.01).fit_transform(rows))


def test_fit_beyond_max_memory_is_rejected():
    rows = np.random.RandomState(0).randn(3000, 20)
    with pytest.raises(MemoryError, match="working memory"):
        KernelPCA(kernel="rbf", max_memory=10e6).fit(rows)


class TestLandmarks:
    rows = make_circles(3000, factor=0.2, noise=0.1, random_state=0)[0]

    def test_error_is_small_and_matches_the_estimate(self):
        exact = KernelPCA(2, kernel="rbf", gamma=2).fit(self.rows)
        model = KernelPCA(2, kernel="rbf", gamma=2, n_landmarks=40).fit(self.rows)
        error = np.abs(model.eigenvalues_ / exact.eigenvalues_ - 1).max()
        assert (model.fit_report_.solver, model.fit_report_.exact) == ("landmarks", False)
        assert error < 1e-2
        assert error / 3 <= model.fit_report_.error_estimate <= 3 * error

    @pytest.mark.parametrize("name", ["X_fit_", "eigenvectors_"])
    def test_model_stores_no_per_row_attributes(self, name):
        model = KernelPCA(2, kernel="rbf").fit(self.rows).set_params(n_landmarks=30).fit(self.rows)
        with pytest.raises(AttributeError, match="only an exact fit"):
            getattr(model, name)
        assert len(pickle.dumps(model)) < self.rows.nbytes / 2

    def test_seed_determines_the_landmarks(self):
        def compute_scores(seed):
            model = KernelPCA(2, kernel="rbf", gamma=2, n_landmarks=10, random_state=seed)
            return model.fit_transform(self.rows)

        assert_array_equal(compute_scores(None), compute_scores(None))
        assert not np.allclose(compute_scores(1), compute_scores(2))

    def test_indefinite_kernel_is_rejected(self):
        with pytest.raises(ValueError, match="landmarks"):
            KernelPCA(2, kernel="sigmoid", n_landmarks=30).fit(self.rows)


def compute_laplacian(x, y, width):
    return np.exp(-np.abs(x - y).sum() / width)


class TestCallableKernel:
    def fit_model(self):
        return KernelPCA(3, kernel=compute_laplacian, kernel_params={"width": 4}).fit(X[:60])

    def test_chunked_transform_matches_the_reference(self, monkeypatch):
        monkeypatch.setattr(_tables, "_CHUNK_VALUE_COUNT", 7 * 60)
        model = pickle.loads(pickle.dumps(self.fit_model()))
        expected = reference.KernelPCA(X[:60], 3, "laplacian", gamma=1 / 4)
        assert model.n_features_in_ == 6
        assert_same_columns(model.transform(NEW), expected.transform(NEW))

    def test_kernel_exception_propagates(self):
        with pytest.raises(ZeroDivisionError):
            KernelPCA(2, kernel=lambda x, y: 1 // 0).fit(X)

    def test_save_is_rejected(self, tmp_path):
        with pytest.raises(ValueError, match="use pickle"):
            self.fit_model().save(tmp_path / "model")
        assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(3))
def test_landmark_error_estimate_covers_unsampled_outliers(seed):
    rows = np.random.RandomState(seed).randn(60_000, 3)
    rows[:-4, 2] = 0
    rows[-4:, 2] += 50
    exact = PCA(3).fit(polynomial_features(rows, 2, 1 / 3, 1)).singular_values_ ** 2
    model = KernelPCA(3, kernel="poly", degree=2, n_landmarks=100).fit(rows)
    error = np.max(1 - model.eigenvalues_ / exact)
    assert error <= model.fit_report_.error_estimate <= max(3 * error, 1e-9)


def test_budget_of_a_few_bytes_is_rejected():
    with pytest.raises(MemoryError):
        KernelPCA(3, kernel="rbf", max_memory=100).fit(np.random.RandomState(0).randn(1300, 2))


def test_underflow_raises_an_error():
    rows = np.random.RandomState(0).randn(100, 3)
    for model in PCA(2), KernelPCA(2, kernel="rbf", gamma="median"):
        with pytest.raises(ValueError, match="too small"):
            model.fit(rows * 1e-158)
