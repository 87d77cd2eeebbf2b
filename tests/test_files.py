import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import kpca
from kpca import PCA, IncrementalPCA, KernelPCA, StandardScaler

X = pd.DataFrame(np.random.RandomState(0).rand(50, 3), columns=["a", "größe", "重量"])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "estimator",
    [
        PCA(0.9, whiten=True),
        PCA("mle", standardize=True),
        IncrementalPCA(2, batch_size=10),
        KernelPCA(),
        KernelPCA(np.int64(2), kernel="rbf", gamma="median", standardize=True),
        KernelPCA(2, kernel="poly", degree=2, n_landmarks=8, random_state=3),
        StandardScaler(with_std=False),
    ],
    ids=repr,
)
def test_save_and_load_round_trip(estimator, dtype, tmp_path):
    rows = X.astype(dtype)
    model = clone(estimator).fit(rows)
    model.save(tmp_path / "model.kpca")
    loaded = kpca.load(str(tmp_path / "model.kpca"))
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.transform(rows), model.transform(rows), strict=True)
    assert_array_equal(loaded.feature_names_in_, X.columns)
    name = "mean_" if isinstance(model, StandardScaler) else "explained_variance_"
    assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)


@pytest.mark.parametrize("estimator", [IncrementalPCA(2), StandardScaler()], ids=repr)
def test_loaded_model_takes_more_batches(estimator, tmp_path):
    model = clone(estimator).partial_fit(X[:20])
    model.save(tmp_path / "model")
    loaded = kpca.load(tmp_path / "model").partial_fit(X[20:])
    assert_array_equal(loaded.transform(X), model.partial_fit(X[20:]).transform(X))


def test_file_without_python_metadata_gives_equivalent_parameters(tmp_path):
    model = KernelPCA(0.8, kernel="laplacian", gamma="median", standardize=True).fit(X)
    model._model.save(tmp_path / "model", list(X.columns), "{}")
    loaded = kpca.load(tmp_path / "model")
    assert (loaded.kernel, loaded.gamma, loaded.standardize) == ("laplacian", model.gamma_, True)
    np.testing.assert_allclose(clone(loaded).fit_transform(X), model.transform(X), atol=1e-8)


def test_unfitted_model_writes_nothing(tmp_path):
    with pytest.raises(NotFittedError):
        PCA().save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_missing_file_or_directory_is_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        kpca.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        PCA().fit(X).save(tmp_path / "absent" / "model")


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-20], lambda data: data[:-20] + b"oops" + data[-16:]],
    ids=["empty", "cut short", "altered"],
)
def test_damaged_file_is_rejected(damage, tmp_path):
    path = tmp_path / "model"
    PCA().fit(X).save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="not a usable kpca model"):
        kpca.load(path)


FIXTURES = sorted((Path(__file__).parents[1] / "crates/kpca/tests/files").glob("v*/*.kpca"))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_cores_fixtures_open_in_python_and_the_command(path, command):
    model = kpca.load(path)
    apply = model.predict if hasattr(model, "predict") else model.transform
    assert len(apply(np.ones((2, model.n_features_in_)))) == 2
    summary = json.loads(subprocess.check_output([command, "inspect", path, "--json"]))
    assert summary["n_features"] == model.n_features_in_
