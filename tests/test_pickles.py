"""Pickles written by earlier releases load and reproduce their results."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

import kpca
from pickle_cases import compute_results, make_input

PICKLES = sorted((Path(__file__).parent / "pickles").glob("*/*.pickle"))
ESTIMATOR_PICKLES = [path for path in PICKLES if not path.stem.startswith("result")]


def format_id(path):
    return f"{path.parent.name}-{path.stem}"


@pytest.mark.parametrize("is_repickled", [False, True])
@pytest.mark.parametrize("path", PICKLES, ids=format_id)
def test_pickle_reproduces_its_results(path, is_repickled):
    value = pickle.loads(path.read_bytes())
    if is_repickled:
        value = pickle.loads(pickle.dumps(value))
    actual = compute_results(path.stem, value)
    for key, expected in json.loads(path.with_suffix(".json").read_text()).items():
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(actual[key], expected, rtol=1e-9, atol=1e-9, err_msg=key)
        else:
            assert_array_equal(actual[key], expected, err_msg=key)


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
@pytest.mark.parametrize("path", ESTIMATOR_PICKLES, ids=format_id)
def test_unpickled_estimator_can_be_cloned_and_refitted(path):
    estimator = pickle.loads(path.read_bytes())
    X, y = make_input(path.stem, 24, 0), np.arange(24) % 2
    for refitted in (clone(estimator).fit(X, y), estimator.fit(X, y)):
        assert refitted.n_features_in_ == X.shape[1]


def test_every_estimator_of_the_first_release_has_a_pickle():
    values = [pickle.loads(path.read_bytes()) for path in PICKLES]
    assert {type(value) for value in values if isinstance(value, BaseEstimator)} >= {
        kpca.Adaline,
        kpca.ComponentClassifier,
        kpca.IncrementalPCA,
        kpca.KernelPCA,
        kpca.LogisticRegression,
        kpca.NoveltyDetector,
        kpca.PCA,
        kpca.Perceptron,
        kpca.StandardScaler,
    }
