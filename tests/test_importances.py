"""Which columns the scores depend on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_circles

import kpca

X = np.random.RandomState(0).rand(80, 4) * [4, 3, 2, 1] + 0.5


def compute_by_differences(model, rows, steps):
    """Compute the importances from gradients by central differences."""
    squares = [
        ((model.transform(rows + step) - model.transform(rows - step)) ** 2).mean(0)
        for step in 1e-6 * np.diag(steps)
    ]
    weighted_squares = squares @ model.explained_variance_
    return weighted_squares / weighted_squares.sum()


@pytest.mark.filterwarnings("ignore:the kernel is indefinite")
@pytest.mark.parametrize(
    "model",
    [
        *(kpca.KernelPCA(3, kernel=name) for name in ["rbf", "poly", "cosine", "chi2", "linear"]),
        kpca.KernelPCA(3, kernel="laplacian"),
        kpca.KernelPCA(3, kernel="sigmoid", gamma=0.05),
        kpca.KernelPCA(3, kernel="rbf", n_landmarks=20),
        kpca.KernelPCA(3, kernel="rbf", standardize=True),
        kpca.PCA(2),
        kpca.PCA(2, standardize=True),
    ],
    ids=repr,
)
def test_importances_are_mean_squared_gradients(model):
    model.fit(X)
    steps = X.std(0) if model.standardize else np.ones(4)
    assert_allclose(model.feature_importances_, compute_by_differences(model, X, steps), atol=1e-5)


@pytest.mark.parametrize("landmarks", [None, 100])
def test_noise_columns_rank_below_the_rings(landmarks):
    rings, _ = make_circles(500, factor=0.2, noise=0.1, random_state=0)
    rows = np.c_[rings, np.random.RandomState(0).normal(0, 0.15, (500, 3))]
    model = kpca.KernelPCA(1, kernel="rbf", gamma=2, n_landmarks=landmarks).fit(rows)
    assert model.feature_importances_[:2].min() > model.feature_importances_[2:].max()


def test_wide_kernel_tends_to_pcas_axis():
    model = kpca.KernelPCA(1, kernel="rbf", gamma=1e-7).fit(X)
    assert_allclose(model.feature_importances_, kpca.PCA(1).fit(X).components_[0] ** 2, atol=1e-5)


def test_precomputed_kernel_has_no_importances():
    assert not hasattr(kpca.KernelPCA(2, kernel="precomputed").fit(X @ X.T), "feature_importances_")
