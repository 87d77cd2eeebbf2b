"""Kernel matrices with clustered, indefinite or out-of-range spectra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import eigsh
from sklearn.metrics.pairwise import pairwise_kernels

import kpca
import reference
from kpca import FitWarning, KernelPCA

rng = np.random.default_rng


def center_kernel(K):
    K = K - K.mean(axis=0)
    return K - K.mean(axis=1, keepdims=True)


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
def test_float32_finds_the_leading_pair_of_a_nearly_diagonal_kernel():
    X = rng(2).normal(size=(4000, 30)).astype(np.float32)
    K = center_kernel(pairwise_kernels(X.astype(float), metric="rbf", gamma=0.6))
    expected = eigsh(K, 2, which="LA", v0=X[:, 0].astype(float), tol=1e-9)[0][::-1]
    assert expected[0] >= 1.0021
    assert_allclose(KernelPCA(2, kernel="rbf", gamma=0.6).fit(X).eigenvalues_, expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
@pytest.mark.parametrize("seed", range(4))
def test_float32_finds_one_duplicate_among_isolated_rows(seed):
    X = rng(seed).normal(size=(3000, 8)).astype(np.float32)
    X[-1] = X[seed]
    model = KernelPCA(1, kernel="rbf", gamma=60).fit(X)
    assert model.eigenvalues_[0] == pytest.approx(2 - 4 / 3000, rel=1e-3)


def test_float32_eigenvalues_beyond_its_range_stay_finite():
    X = rng(0).normal(size=(50, 3)).astype(np.float32)
    X[7, 1] = 1e9
    model = KernelPCA(1, kernel="poly").fit(X)
    assert_allclose(model.eigenvalues_, reference.KernelPCA(X, 1, "poly").eigenvalues, rtol=1e-6)
    X[7, 1] = 1e15
    with pytest.raises(ValueError, match="overflow"):
        KernelPCA(1, kernel="poly").fit(X)


@pytest.mark.parametrize("n_components", [None, 5, 0.9])
@pytest.mark.parametrize("kernel", ["sigmoid", "precomputed"])
def test_indefinite_ratios_refer_to_the_positive_eigenvalues(n_components, kernel):
    X = rng(0).normal(size=(120, 4))
    K = pairwise_kernels(X, metric="sigmoid")
    spectrum = np.linalg.eigvalsh(center_kernel(K))[::-1]
    with pytest.warns(FitWarning, match="indefinite"):
        model = KernelPCA(n_components, kernel=kernel).fit(X if kernel == "sigmoid" else K)
    ratios = model.explained_variance_ratio_
    assert_allclose(ratios, spectrum[: len(ratios)] / spectrum[spectrum > 0].sum(), atol=1e-9)


@pytest.mark.filterwarnings("ignore:the kernel is indefinite")
@pytest.mark.parametrize("kernel", ["sigmoid", "precomputed"])
def test_indefinite_ratios_are_nan_if_only_leading_pairs_are_computed(kernel, tmp_path):
    X = rng(0).normal(size=(1500, 4))
    table = X if kernel == "sigmoid" else pairwise_kernels(X, metric="sigmoid")
    with pytest.warns(FitWarning, match="variance ratios are unknown"):
        model = KernelPCA(3, kernel=kernel).fit(table)
    model.save(tmp_path / "model.kpca")
    assert np.isnan(kpca.load(tmp_path / "model.kpca").explained_variance_ratio_).all()


@pytest.mark.parametrize("kernel", ["chi2", "laplacian"])
def test_float32_rows_far_from_each_other_keep_their_differences(kernel):
    X = rng(0).uniform(size=(600, 3))
    X[::2] += 1e5
    X = X.astype(np.float32)
    gamma = 3e5 if kernel == "chi2" else 1.7
    scores = KernelPCA(3, kernel=kernel, gamma=gamma).fit_transform(X)
    expected = reference.KernelPCA(X, 3, kernel, gamma=gamma)
    reference.assert_same_columns(scores, expected.scores, 1e-3, up_to_sign=True)


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
@pytest.mark.parametrize("gamma", [0, 1e-12])
def test_nearly_constant_precomputed_kernel_converges_without_the_dense_solver(gamma):
    K = 1.37 + gamma * pairwise_kernels(rng(0).normal(size=(440, 4)))
    model = KernelPCA(6, kernel="precomputed", max_memory=2_000_000).fit(K)
    expected = np.linalg.eigvalsh(center_kernel(K - 1.37))[::-1][:6]
    assert_allclose(model.eigenvalues_, expected, rtol=0, atol=2e-12)
