"""Comparing kernels, gammas and component counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine, make_circles, make_moons
from sklearn.pipeline import make_pipeline

import kpca

SHAPES = {
    "moons": lambda seed: make_moons(300, noise=0.05, random_state=seed),
    "circles": lambda seed: make_circles(300, factor=0.2, noise=0.1, random_state=seed),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("unit", [1, 1e4])
def test_labels_find_settings_that_separate_new_rows(shape, unit):
    (X, y), (new, new_labels) = SHAPES[shape](0), SHAPES[shape](1)
    best = kpca.tune(X * unit, y).best_params_
    pipeline = make_pipeline(kpca.KernelPCA(**best), kpca.LogisticRegression()).fit(X * unit, y)
    assert pipeline.score(new * unit, new_labels) >= 0.99


def test_shared_fits_score_as_separate_ones_do():
    X, y = load_wine(return_X_y=True)
    grid = {"kernels": ["rbf", "poly"], "gammas": [0.01, 0.3], "n_components": [1, 3]}
    tuning = kpca.tune(X, y.astype(str), standardize=True, **grid)
    assert len(tuning) == 8
    for row in tuning:
        settings = {name: row[name] for name in ("kernel", "gamma", "n_components")}
        pipeline = kpca.ComponentClassifier(kpca.KernelPCA(standardize=True, **settings))
        assert row["score"] == pytest.approx(pipeline.cross_validate(X, y).accuracy)
    assert tuning.best_score_ == max(row["score"] for row in tuning)
    assert tuning.best_params_["standardize"]


@pytest.mark.parametrize("noise", [0.03, 0.1])
@pytest.mark.parametrize("landmarks", [None, 100])
def test_denoising_in_two_columns(noise, landmarks):
    clean, _ = make_circles(600, factor=0.3, random_state=0)
    noisy = clean + np.random.RandomState(0).normal(0, noise, clean.shape)
    tuning = kpca.tune(noisy, goal="denoise", n_landmarks=landmarks)
    actual = kpca.KernelPCA(**tuning.best_params_).fit(noisy).denoise(noisy)
    # Only the noise across a ring can be distinguished from the signal, and that is half of it.
    assert np.mean((actual - clean) ** 2) < 0.75 * noise**2


@pytest.mark.parametrize("defect", ["constant column", "repeated column", "outlier"])
def test_denoise_tuning_tolerates_table_defects(defect):
    clean, _ = make_moons(300, random_state=0)
    noisy = clean + np.random.RandomState(0).normal(0, 0.1, clean.shape)
    table = {
        "constant column": np.c_[noisy, np.ones(300)],
        "repeated column": np.c_[noisy, noisy[:, 0]],
        "outlier": np.r_[noisy, [[100, 100]]],
    }[defect]
    model = kpca.KernelPCA(**kpca.tune(table, goal="denoise").best_params_).fit(table)
    assert np.mean((model.denoise(table[:300])[:, :2] - clean) ** 2) < 0.8 * 0.1**2


def test_low_rank_data_is_denoised_at_its_rank():
    rng = np.random.RandomState(0)
    noisy = rng.randn(500, 4) @ rng.randn(4, 30) + 0.3 * rng.randn(500, 30)
    tuning = kpca.tune(noisy, goal="denoise", kernels="linear")
    assert tuning.best_params_ == {"kernel": "linear", "n_components": 4}
    assert tuning.noise_variance_ == pytest.approx(0.09, rel=0.1)
    assert tuning.best_score_ == pytest.approx(0.09 * 4 / 30, rel=0.3)


def test_without_a_goal_the_sweep_is_shown_and_none_is_best():
    X, _ = SHAPES["moons"](0)
    tuning = kpca.tune(X)
    assert tuning.best_params_ is None
    assert "none is best" in repr(tuning)
    table = pd.DataFrame(tuning)
    assert table.score.isna().all()
    row = table[table.kernel == "rbf"].iloc[2]
    model = kpca.KernelPCA(int(row.n_components), kernel="rbf", gamma=row.gamma).fit(X)
    assert_allclose(row.explained_variance_ratio, model.explained_variance_ratio_.sum())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"goal": "separate"}, "needs labels"),
        ({"goal": "plot"}, "must be one of separate, denoise"),
        ({"y": [0, 1]}, "inconsistent numbers of rows"),
        ({"kernels": ["precomputed"]}, "precomputed"),
        ({"kernels": ["chi2"]}, "is negative"),
        ({"gammas": [-1]}, "gamma must be"),
        ({"n_components": [0]}, "at least 1"),
        ({"n_components": [0.9]}, "positive integers"),
        ({"goal": "denoise", "folds": 0}, "folds must be"),
    ],
)
def test_bad_call_raises_a_specific_error(settings, cause):
    with pytest.raises(ValueError, match=cause):
        kpca.tune(SHAPES["moons"](0)[0], **settings)
