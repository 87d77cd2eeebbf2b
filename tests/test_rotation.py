"""Varimax and promax against plain references, and every method of a rotated model."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_wine

import kpca
from kpca import PCA, NoveltyDetector
from reference import rotate_promax, rotate_varimax, sort_loadings

WINE = load_wine().data
each_rotation = pytest.mark.parametrize("rotation", ["varimax", "promax"])
each_whitening = pytest.mark.parametrize("whiten", [False, True])


def fit_wine(rotation=None, **parameters):
    return PCA(4, standardize=True, rotation=rotation, **parameters).fit(WINE)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("rotation", "rotate"), [("varimax", rotate_varimax), ("promax", rotate_promax)]
)
def test_loadings_match_the_reference_in_descending_order(rotation, rotate, standardize):
    X = WINE / WINE.mean(axis=0)
    expected = sort_loadings(rotate(PCA(4, standardize=standardize).fit(X).loadings_.T))
    model = PCA(4, standardize=standardize, rotation=rotation).fit(X)
    assert_allclose(model.loadings_, expected, atol=1e-8)
    assert_allclose(model.explained_variance_, (expected**2).sum(axis=1), rtol=1e-8)
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)


@each_rotation
@each_whitening
def test_scores_have_the_rotated_variances_and_correlations(rotation, whiten):
    model = fit_wine(rotation, whiten=whiten)
    scores = model.transform(WINE)
    assert_allclose(scores.var(axis=0, ddof=1), 1 if whiten else model.explained_variance_)
    correlations = np.corrcoef(scores.T, WINE.T)
    assert np.allclose(correlations[:4, :4], np.eye(4)) == (rotation == "varimax")
    assert_allclose(model.correlations_, correlations[:4, 4:], atol=1e-12)
    assert_allclose(model.transform(sparse.csr_array(WINE)), scores, atol=1e-11)
    assert_allclose(model.transform(WINE.astype("f4")), scores, atol=1e-4)


@each_rotation
@each_whitening
def test_rotation_does_not_change_the_subspace_or_the_gaussian_model(rotation, whiten):
    plain, model = fit_wine(), fit_wine(rotation, whiten=whiten)
    X = WINE[::5] * 1.1
    assert_allclose(model.inverse_transform(model.transform(X)), plain.denoise(X))
    for method in ("denoise", "reconstruction_error", "score_samples"):
        assert_allclose(getattr(model, method)(X), getattr(plain, method)(X))
    assert_allclose(model.get_covariance(), plain.get_covariance())
    assert_allclose(model.get_precision(), plain.get_precision())
    assert model.noise_variance_ == plain.noise_variance_


@each_rotation
@each_whitening
def test_rotation_does_not_change_a_monitor(rotation, whiten):
    plain, rotated = (
        NoveltyDetector(PCA(4, standardize=True, **parameters)).fit(WINE)
        for parameters in ({}, {"rotation": rotation, "whiten": whiten})
    )
    X = WINE[::5] * 1.3
    assert_allclose(rotated.statistics(X).t2, plain.statistics(X).t2)
    assert_allclose(rotated.score_samples(X), plain.score_samples(X))
    assert_allclose(rotated.contributions(X), plain.contributions(X), atol=1e-10)


@each_rotation
def test_cumulative_ratio_is_the_r_squared_of_the_leading_scores(rotation):
    model = fit_wine(rotation)
    Z, scores = (WINE - WINE.mean(axis=0)) / WINE.std(axis=0), model.transform(WINE)
    expected = [1 - np.linalg.lstsq(scores[:, :k], Z)[1].sum() / Z.size for k in range(1, 5)]
    assert_allclose(model.get_eigenvalue_table()["cumulative_ratio"], expected)


@each_rotation
def test_squared_cosines_are_those_of_the_rotated_axes(rotation):
    model, Z = fit_wine(rotation, whiten=True), (WINE - WINE.mean(axis=0)) / WINE.std(axis=0)
    expected = (Z @ model.components_.T) ** 2 / (Z**2).sum(axis=1, keepdims=True)
    assert_allclose(model.get_squared_cosines(WINE), expected)


@each_rotation
def test_constant_columns_and_null_components_take_no_part(rotation):
    X = np.c_[WINE[:, :3], np.full(len(WINE), 1700000000.1)]
    model = PCA(standardize=True, whiten=True, rotation=rotation).fit(X)
    expected = PCA(standardize=True, whiten=True, rotation=rotation).fit(WINE[:, :3])
    assert_allclose(model.loadings_, np.pad(expected.loadings_, (0, 1)), atol=1e-9)
    assert_allclose(model.transform(X)[:, 3], 0)
    assert_allclose(model.inverse_transform(model.transform(X)), X)


def test_varimax_of_noise_converges_to_a_stationary_point():
    X = np.random.default_rng(0).normal(size=(200, 300))
    loadings = PCA(20, rotation="varimax").fit(X).loadings_.T
    Z = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    gradient = Z.T @ (Z**3 - Z * (Z**2).mean(axis=0))
    assert_allclose(gradient, gradient.T, atol=1e-8)


def test_varimax_leaves_the_stationary_point_of_two_standardized_columns():
    loadings = PCA(standardize=True, rotation="varimax").fit(WINE[:, [0, 12]]).loadings_
    assert_allclose(np.sort(loadings[0]), np.sort(loadings[1]))


@each_rotation
@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_components_are_unchanged(rotation, count):
    expected = PCA(count).fit_transform(WINE)
    assert_allclose(PCA(count, rotation=rotation).fit_transform(WINE), expected)


@each_rotation
@each_whitening
def test_files_and_pickles_keep_the_rotation(rotation, whiten, tmp_path):
    model = fit_wine(rotation, whiten=whiten)
    model.save(tmp_path / "model.kpca")
    for copy in (kpca.load(tmp_path / "model.kpca"), pickle.loads(pickle.dumps(model))):
        assert copy.rotation == rotation
        assert (copy.transform(WINE) == model.transform(WINE)).all()
        assert copy.get_loadings_table().equals(model.get_loadings_table())


@each_rotation
def test_rotation_changes_neither_imputation_nor_parallel_analysis(rotation):
    X = np.where(np.random.RandomState(0).rand(*WINE.shape) < 0.05, np.nan, WINE)
    plain, rotated = (
        PCA("parallel", standardize=True, missing="impute", rotation=name).fit(X)
        for name in (None, rotation)
    )
    assert_allclose(rotated.parallel_thresholds_, plain.parallel_thresholds_)
    assert_allclose(rotated.impute(X), plain.impute(X))
    expected = np.corrcoef(rotated.transform(X).T, rotated.impute(X).T)[:3, 3:]
    assert_allclose(rotated.correlations_, expected, atol=1e-5)
    assert_allclose(rotated.get_squared_cosines(X), rotated.get_squared_cosines(plain.impute(X)))


def test_bad_rotation_is_a_named_error():
    for rotation in ("oblimin", 3):
        with pytest.raises(ValueError, match=r"rotation must be .*varimax"):
            PCA(2, rotation=rotation).fit(WINE)
    with pytest.raises(ValueError, match="collinear; standardize"):
        PCA(3, rotation="promax").fit(WINE * np.r_[np.ones(12), 1e3])
