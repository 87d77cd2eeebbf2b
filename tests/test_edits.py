"""Edits of fitted attributes take effect as they do in scikit-learn, or raise an error."""

import copy
import pickle
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition, linear_model, preprocessing
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import kpca

pytestmark = pytest.mark.filterwarnings("ignore::kpca.FitWarning")

rng = np.random.RandomState(0)
X, NEW = (rng.randn(count, 5) * [5, 4, 3, 2, 1] + 2 for count in (60, 9))
LABELS = np.digitize(X[:, 0] + X[:, 1] + rng.randn(60), [1, 7])
ROTATION = np.linalg.qr(rng.randn(3, 3))[0]


def fit_pair(name, rows=X, **parameters):
    peer_class = getattr(preprocessing if name == "StandardScaler" else decomposition, name)
    return getattr(kpca, name)(**parameters).fit(rows), peer_class(**parameters).fit(rows)


def apply_edit(statement, *models):
    for model in models:
        exec(statement, globals(), {"m": model})


def assert_same_results(model, peer, methods, rows=NEW, tolerance=1e-9):
    for method in methods:
        arguments = [peer.transform(rows)] if method == "inverse_transform" else [rows]
        arguments = [] if method.startswith("get_") else arguments
        actual, expected = (getattr(it, method)(*arguments) for it in (model, peer))
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=method)


def iter_copies(model, tmp_path=None):
    yield from (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model), model)
    if tmp_path:
        model.save(tmp_path / "model.kpca")
        yield kpca.load(tmp_path / "model.kpca")


PCA_EDITS = [
    "m.components_[0] *= -1",
    "m.components_ *= -1",
    "np.negative(np.asarray(m.components_)[1], out=m.components_.T[:, 1])",
    "m.components_[1] = 0",
    "m.components_ = ROTATION @ m.components_",
    "m.components_ = m.components_ * [[1], [2], [3]]",
    "m.components_ = m.components_[:2]; m.explained_variance_ = m.explained_variance_[:2]",
    "m.components_ = m.components_[::-1]; m.explained_variance_ = m.explained_variance_[::-1]",
    "m.explained_variance_[0] *= 4",
    "m.mean_ = np.zeros(5)",
    "m.mean_[2] += 1",
]


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA"])
@pytest.mark.parametrize("statement", PCA_EDITS)
def test_pca_edit(statement, name, whiten, tmp_path):
    batches = {"batch_size": len(X)} if name == "IncrementalPCA" else {}
    model, peer = fit_pair(name, n_components=3, whiten=whiten, **batches)
    before = model.transform(NEW)
    apply_edit(statement, model, peer)
    methods = ["transform", "inverse_transform", *([] if whiten else ["get_covariance"])]
    for duplicate in iter_copies(model, tmp_path):
        assert_same_results(duplicate, peer, methods)
        assert_same_results(duplicate, peer, ["transform"], sparse.csr_array(NEW))
        assert len(duplicate.get_feature_names_out()) == len(peer.components_)
    for attribute in [key for key in vars(peer) if key.endswith("_")]:
        assert_allclose(getattr(model, attribute), getattr(peer, attribute), atol=1e-9)
    assert_allclose(model.fit(X).transform(NEW), before)


@pytest.mark.parametrize("statement", [*PCA_EDITS, "m.noise_variance_ = 0.5"])
def test_likelihood_after_an_edit_is_right_or_refused(statement, tmp_path):
    model, peer = fit_pair("PCA", n_components=3)
    apply_edit(statement, model, peer)
    gram = peer.components_ @ peer.components_.T
    for duplicate in iter_copies(model, tmp_path):
        if np.allclose(gram, np.eye(len(gram))):
            assert_same_results(duplicate, peer, ["score_samples", "get_precision"])
            errors = ((NEW - peer.inverse_transform(peer.transform(NEW))) ** 2).sum(axis=1)
            assert_allclose(duplicate.reconstruction_error(NEW), errors)
            continue
        for method in (duplicate.score, duplicate.reconstruction_error):
            with pytest.raises(ValueError, match="orthonormal rows"):
                method(NEW)
        with pytest.raises(ValueError, match="orthonormal rows"):
            duplicate.get_precision()


@pytest.mark.parametrize("statement", PCA_EDITS)
def test_correlations_after_an_edit_are_right_or_refused(statement):
    model = kpca.PCA(3).fit(X)
    apply_edit(statement, model)
    if any(part in statement for part in ["= 0", "ROTATION", "[3]]", "*= 4"]):
        with pytest.raises(ValueError, match=r"get_correlations\(X, X\)"):
            model.get_loadings_table()
        assert model.get_correlations(X, X).shape == (3, 5)
    else:
        assert_allclose(model.correlations_, model.get_correlations(X, X))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rotation", ["varimax", "promax"])
def test_rotated_components_can_be_negated_and_reordered(rotation, dtype, tmp_path):
    model = kpca.PCA(3, rotation=rotation, standardize=True).fit(X.astype(dtype))
    scores, denoised = model.transform(NEW), model.denoise(NEW)
    model.components_[0] *= -1
    apply_edit(PCA_EDITS[7], model)
    for duplicate in iter_copies(model, tmp_path):
        assert_allclose(duplicate.transform(NEW), (scores * [-1, 1, 1])[:, ::-1])
        assert_allclose(duplicate.denoise(NEW), denoised)
    model.components_[0] *= 2
    with pytest.raises(ValueError, match="rotated model can only be negated"):
        model.transform(NEW)


@pytest.mark.parametrize("parameters", [{"center": False}, {"center": False, "standardize": True}])
def test_edit_of_an_uncentered_model(parameters, tmp_path):
    model = kpca.PCA(2, **parameters).fit(X)
    expected = model.transform(NEW) * [-1, 1]
    model.components_[0] *= -1
    for duplicate in iter_copies(model, tmp_path):
        assert_allclose(duplicate.transform(NEW), expected)
        assert_allclose(duplicate.correlations_, model.get_correlations(X, X))
    model.mean_ = NEW[0]
    for duplicate in iter_copies(model, tmp_path):
        assert_allclose(duplicate.transform(NEW), expected - expected[0], atol=1e-12)


@pytest.mark.parametrize(
    ("estimator", "statement"),
    [
        (kpca.PCA(2, missing="impute"), "m.components_[0] *= -1"),
        (kpca.KernelPCA(2, missing="impute"), "m.eigenvectors_[:, 0] *= -1"),
        (kpca.KernelPCA(2, kernel="rbf", missing="impute"), "m.eigenvectors_[:, 0] *= -1"),
    ],
    ids=["PCA", "linear", "rbf"],
)
def test_edited_model_still_imputes(estimator, statement, tmp_path):
    model, rows = clone(estimator).fit(X), np.where(np.eye(9, 5), np.nan, NEW)
    expected = model.transform(rows) * [-1, 1]
    apply_edit(statement, model)
    for duplicate in iter_copies(model, tmp_path):
        assert_allclose(duplicate.transform(rows), expected)


def test_truncating_only_the_components(tmp_path):
    model, peer = fit_pair("PCA")
    apply_edit("m.components_ = m.components_[:2]", model, peer)
    assert_same_results(model, peer, ["transform", "inverse_transform"])
    assert model.set_output(transform="pandas").transform(NEW).columns.tolist() == ["pca0", "pca1"]
    assert "loadings_" not in dir(model)
    assert model._repr_html_()
    with pytest.raises(ValueError, match=r"explained_variance_ must have shape \(2,\), not \(5,\)"):
        model.save(tmp_path / "model.kpca")
    model.explained_variance_ = model.explained_variance_[:2]
    model.save(tmp_path / "model.kpca")
    assert_same_results(kpca.load(tmp_path / "model.kpca"), peer, ["transform"])


def test_view_that_is_held_across_calls_still_edits_the_model():
    model = kpca.PCA(2).fit(X)
    row, expected = model.components_[1], model.transform(NEW)
    for _ in range(3):
        model.transform(NEW)
        row *= -1
        expected[:, 1] *= -1
        assert_allclose(model.transform(NEW), expected)
        assert_allclose(model.loadings_[1], row * model.explained_variance_[1] ** 0.5)


def test_reading_attributes_does_not_rebuild_the_model_or_keep_them_watched():
    model = kpca.PCA(2).fit(X)
    dir(model)
    assert model._get_fitted_model() is model._model
    assert not model._attributes["watched"]
    model.components_[0] *= -1
    assert model._get_fitted_model() is model._get_fitted_model() is not model._model


def test_deleting_an_attribute_discards_its_edit():
    model = kpca.PCA(2).fit(X)
    scores, loadings = model.transform(NEW), model.loadings_
    model.components_[0] *= -1
    assert model.loadings_[0, 0] == -loadings[0, 0]
    del model.components_
    assert_array_equal(model.transform(NEW), scores)
    assert_array_equal(model.loadings_, loadings)
    with pytest.raises(AttributeError, match="was not edited"):
        del model.components_


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_edit_keeps_the_scale_and_the_precision_of_the_mean(dtype):
    rows = (X + 1e6).astype(dtype)
    model = kpca.PCA(2, standardize=True).fit(rows)
    expected = model.transform(rows) * [-1, 1]
    model.components_[0] *= -1
    assert_allclose(model.transform(rows), expected, atol=1e-5)
    model.mean_ = rows[0]
    assert_allclose(model.transform(rows), expected - expected[0], atol=1e-5)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA"])
def test_pca_is_rebuilt_from_arrays(name, whiten, tmp_path):
    peer = decomposition.PCA(3, whiten=whiten).fit(X)
    model = getattr(kpca, name)(3, whiten=whiten)
    model.components_ = peer.components_.tolist()
    with pytest.raises(ValueError, match="mean_ is missing"):
        model.transform(NEW)
    model.mean_ = peer.mean_
    with pytest.raises(ValueError, match="explained_variance_ is missing"):
        model.transform(NEW) if whiten else model.save(tmp_path / "model.kpca")
    model.explained_variance_ = peer.explained_variance_
    with pytest.raises(ValueError, match="needs noise_variance_"):
        model.get_covariance()
    for duplicate in iter_copies(model, tmp_path):
        assert_same_results(duplicate, peer, ["transform", "inverse_transform"])
    assert_allclose(make_pipeline(model).transform(NEW), peer.transform(NEW))
    assert not hasattr(model, "singular_values_")
    with pytest.raises(NotFittedError):
        clone(model).transform(NEW)


@pytest.mark.parametrize("name", ["PCA", "StandardScaler"])
def test_every_attribute_of_scikit_learns_can_be_copied_and_saved(name, tmp_path):
    model, (_, peer) = getattr(kpca, name)(), fit_pair(name)
    attributes = {key: value for key, value in vars(peer).items() if key.endswith("_")}
    vars(model).update(attributes)
    for duplicate in iter_copies(model, tmp_path):
        assert_same_results(duplicate, peer, ["transform", "inverse_transform"])
        for key, value in attributes.items():
            assert_allclose(getattr(duplicate, key), value, err_msg=key)


@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("PCA", "m.components_ = m.components_[:, :3]; m.mean_ = m.mean_[:3]"),
        ("StandardScaler", "m.scale_ = m.scale_[:3]; m.mean_ = m.mean_[:3]"),
    ],
)
def test_columns_can_be_dropped(name, statement):
    model, peer = fit_pair(name)
    apply_edit(f"{statement}; m.n_features_in_ = 3", model, peer)
    assert_same_results(model, peer, ["transform", "inverse_transform"], NEW[:, :3])


@pytest.mark.parametrize("estimator", [kpca.PCA(2), kpca.KernelPCA(2)], ids=repr)
def test_attributes_that_scikit_learn_lacks_can_be_assigned(estimator):
    model = clone(estimator).fit(X)
    expected = model.transform(NEW)
    model.note_, model.loadings_, model.feature_importances_ = "note", [1], [2]
    model.explained_variance_ratio_ = [3]
    for duplicate in iter_copies(model):
        assert (duplicate.note_, duplicate.loadings_) == ("note", [1])
        assert (duplicate.feature_importances_, duplicate.explained_variance_ratio_) == ([2], [3])
        assert_array_equal(duplicate.transform(NEW), expected)


def test_incremental_pca_resumes_only_after_negation(tmp_path):
    model = kpca.IncrementalPCA(2).partial_fit(X[:30])
    model.components_[0] *= -1
    assert_same_results(model.partial_fit(X[30:]), kpca.PCA(2).fit(X), ["transform"])
    for statement in ["m.components_[0] *= 2", "m.singular_values_ *= 2", "m.n_samples_seen_ = 9"]:
        edited = copy.copy(model)
        apply_edit(statement, edited)
        with pytest.raises(ValueError, match=f"cannot apply the edits of {statement[2:12]}"):
            edited.partial_fit(X)
    with pytest.raises(ValueError, match="edited n_samples_seen_"):
        edited.save(tmp_path / "model.kpca")


def select_eigenpairs(indices):
    names = ["m.eigenvectors_", "m.eigenvalues_"]
    return "; ".join(f"{name} = {name}[..., {indices}]" for name in names)


ORTHONORMAL_EDITS = ["m.eigenvectors_[:, 1] *= -1", *map(select_eigenpairs, [":2", [2, 0]])]
OTHER_EDITS = [
    "m.eigenvalues_ *= 4",
    "m.eigenvalues_[1] = 0",
    "m.eigenvectors_ = m.eigenvectors_ @ ROTATION",
]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "precomputed", np.dot], ids=str)
@pytest.mark.parametrize("statement", [*ORTHONORMAL_EDITS, *OTHER_EDITS])
def test_kernel_pca_edit(statement, kernel, dtype, tmp_path):
    train, new = (X @ X.T, NEW @ X.T) if kernel == "precomputed" else (X, NEW)
    train, new = train.astype(dtype), new.astype(dtype)
    model, peer = fit_pair("KernelPCA", train, n_components=3, kernel=kernel, gamma=0.01)
    apply_edit(statement, model, peer)
    can_save = statement not in OTHER_EDITS and not callable(kernel)
    for duplicate in iter_copies(model, tmp_path if can_save else None):
        assert_same_results(
            duplicate, peer, ["transform"], new, 1e-9 if dtype == np.float64 else 1e-3
        )
        assert duplicate.n_components_ == len(peer.eigenvalues_)
    if not can_save:
        with pytest.raises(ValueError, match=r"not orthonormal|callable"):
            model.save(tmp_path / "model.kpca")


@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "linear"},
        {"kernel": "rbf"},
        {"kernel": "rbf", "center": False},
        {"kernel": "rbf", "n_landmarks": 20},
    ],
    ids=str,
)
@pytest.mark.parametrize("weights", [None, np.arange(60) % 3], ids=["unweighted", "weighted"])
def test_truncated_kernel_pca_equals_a_smaller_fit(parameters, weights):
    model, expected = (
        kpca.KernelPCA(k, gamma=0.01, **parameters).fit(X, sample_weight=weights) for k in (4, 2)
    )
    model.denoise(NEW)
    is_exact = "n_landmarks" not in parameters
    apply_edit(
        select_eigenpairs(":2") if is_exact else "m.eigenvalues_ = m.eigenvalues_[:2]", model
    )
    methods = ["transform", "reconstruction_error", "denoise", "inverse_transform"]
    assert_same_results(model, expected, methods, tolerance=1e-5)
    assert_allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_)


def test_edit_of_a_low_rank_factorization():
    rows = np.random.RandomState(1).rand(3000, 1)
    model = kpca.KernelPCA(4, kernel="rbf", gamma=3).fit(rows)
    assert model.fit_report_.solver == "cholesky"
    expected = model.transform(rows[:9]) * [1, 1, 1, -1]
    correlations = model.correlations_ * [[1], [1], [1], [-1]]
    model.eigenvectors_[:, 3] *= -1
    assert_allclose(model.correlations_, correlations)
    assert_allclose(model.transform(rows[:9]), expected, rtol=1e-7)


@pytest.mark.parametrize(
    "statement",
    [
        "m.eigenvectors_[:, 0] *= -1",
        "m.eigenvectors_[:, 0] *= -1; m.X_transformed_fit_[:, 0] *= -1",
        "m.dual_coef_ *= 2",
        select_eigenpairs(":2") + "; m.X_transformed_fit_ = m.X_transformed_fit_[:, :2]",
    ],
)
def test_edit_of_a_learned_inverse(statement, tmp_path):
    parameters = {"n_components": 3, "kernel": "rbf", "gamma": 0.01, "fit_inverse_transform": True}
    model, peer = fit_pair("KernelPCA", **parameters)
    apply_edit(statement, model, peer)
    for duplicate in iter_copies(model, tmp_path):
        assert_same_results(duplicate, peer, ["transform", "inverse_transform"])


@pytest.mark.parametrize("with_mean", [True, False])
@pytest.mark.parametrize(
    "statement",
    [
        "m.mean_[1] = 0",
        "m.mean_ = np.arange(5)",
        "m.scale_[2] = 1",
        "m.scale_ = m.scale_ * 2",
        "m.var_ *= 9",
        "m.n_samples_seen_ = np.int64(10)",
    ],
)
def test_scaler_edit(statement, with_mean, tmp_path):
    model, peer = fit_pair("StandardScaler", with_mean=with_mean)
    rows = NEW if with_mean else sparse.csr_array(NEW)
    model.transform(rows)
    apply_edit(statement, model, peer)
    for duplicate in iter_copies(model, tmp_path):
        assert_same_results(duplicate, peer, ["transform", "inverse_transform"])
        assert abs(duplicate.transform(rows) - peer.transform(rows)).max() < 1e-12
    for name in ["mean_", "var_", "scale_", "n_samples_seen_"]:
        actual, expected = (
            getattr(copy.deepcopy(it).partial_fit(NEW), name) for it in (model, peer)
        )
        assert_allclose(actual, expected, err_msg=name)


def test_scaler_is_rebuilt_from_arrays(tmp_path):
    model, (_, peer) = kpca.StandardScaler(), fit_pair("StandardScaler")
    model.mean_, model.scale_ = peer.mean_, peer.scale_
    for duplicate in iter_copies(model, tmp_path):
        assert_same_results(duplicate, peer, ["transform", "inverse_transform"])
    with pytest.raises(ValueError, match="var_ is missing"):
        model.partial_fit(NEW)
    model.var_, model.n_samples_seen_ = peer.var_, peer.n_samples_seen_
    assert_same_results(model.partial_fit(NEW), peer.partial_fit(NEW), ["transform"])


@pytest.mark.parametrize("is_fitted", [True, False])
@pytest.mark.parametrize("labels", [LABELS, LABELS > 0], ids=["3", "2"])
@pytest.mark.parametrize("name", ["LogisticRegression", "Perceptron", "Adaline"])
def test_classifier_edit(name, labels, is_fitted, tmp_path):
    model, peer = getattr(kpca, name)(max_iter=20), linear_model.LogisticRegression().fit(X, labels)
    if is_fitted:
        model.fit(X, labels)
        peer.coef_, peer.intercept_ = model.coef_.copy(), model.intercept_.copy()
    else:
        model.coef_, model.intercept_ = peer.coef_.copy(), peer.intercept_.copy()
        model.classes_ = peer.classes_
    apply_edit("m.coef_[:, 1] = 0; m.intercept_[0] += 0.5", model, peer)
    methods = ["predict", "decision_function", "predict_proba"]
    for duplicate in iter_copies(model, tmp_path):
        assert_same_results(duplicate, peer, [it for it in methods if hasattr(model, it)])


@pytest.mark.parametrize("is_fitted", [True, False])
def test_partial_fit_starts_from_assigned_coefficients(is_fitted):
    model = kpca.Adaline(1e-4, max_iter=5)
    if is_fitted:
        model.fit(X, LABELS > 0)
    model.classes_, model.coef_, model.intercept_ = np.array([False, True]), np.ones((1, 5)), 0.0
    residuals = np.where(LABELS > 0, 1, -1) - X.sum(axis=1)
    assert_allclose(model.partial_fit(X, LABELS > 0).coef_[0], 1 + 1e-4 * residuals @ X)


def test_renamed_classes_are_predicted_and_not_saved(tmp_path):
    model = kpca.LogisticRegression().fit(X, LABELS)
    expected = model.predict(NEW) + 10
    model.classes_ += 10
    assert_array_equal(model.predict(NEW), expected)
    with pytest.raises(ValueError, match="edited classes_"):
        model.save(tmp_path / "model.kpca")


RBF = kpca.KernelPCA(3, kernel="rbf", gamma=0.01)


@pytest.mark.parametrize(
    ("estimator", "statement", "message"),
    [
        (kpca.PCA(2), "m.components_[1, 3] = np.nan", "components_ .* NaN at row 1, column 3"),
        (kpca.PCA(2), "m.components_ = m.components_[0]", "components_ must have 2 dimensions"),
        (kpca.PCA(2), "m.components_ = m.components_.T", r"mean_ must have shape \(2,\)"),
        (kpca.PCA(2), "m.components_ = m.components_ * 1j", "components_ must hold real numbers"),
        (kpca.PCA(2), "m.mean_ = None", "mean_ is missing"),
        (kpca.PCA(2), "m.explained_variance_[1] = -1", "explained_variance_ .* -1 at index 1"),
        (kpca.PCA(2, whiten=True), "m.components_ = m.components_[:1]", "explained_variance_ must"),
        (kpca.PCA(2), "m.loadings_[0] *= -1", "read-only"),
        (kpca.StandardScaler(), "m.scale_[3] = 0", "scale_ .* at index 3"),
        (kpca.StandardScaler(), "m.scale_[3] = 1e200", "scale_ .* at index 3"),
        (kpca.StandardScaler(), "m.mean_ = [1, 2]", r"mean_ must have shape \(5,\)"),
        (RBF, "m.eigenvectors_[0, 2] = 0", "linear combinations .* column 2"),
        (RBF, "m.eigenvectors_ = m.eigenvectors_[:9]", "eigenvectors_ must have 60 rows, not 9"),
        (RBF, "m.eigenvectors_ = m.eigenvectors_[:, :2]", "3 values for 2 eigenvectors_"),
        (RBF, "m.eigenvalues_ *= 4; m.denoise(NEW)", "not orthonormal"),
        (RBF, "m.dual_coef_ = X; m.denoise(NEW)", "dual_coef_ cannot be edited"),
        (RBF, "m.X_fit_[0] = 0", "read-only"),
        (RBF, "m.gamma_ = 2", "gamma_ .* cannot be set"),
        (kpca.LogisticRegression(), "m.coef_ = m.coef_[:2]; m.intercept_ = 0", "have 3 rows"),
        (kpca.ComponentClassifier(kpca.PCA()), "m.reducer_.components_[0] *= -1", "read-only"),
        (kpca.ComponentClassifier(), "m.classifier_.intercept_ = 0", "step of a fitted Component"),
        (kpca.ComponentClassifier(), "m.classifier_ = None", "cannot be set"),
        (kpca.NoveltyDetector(), "m.offset_ = 0", "cannot be set"),
        (kpca.NoveltyDetector(), "m.estimator_.eigenvalues_[0] = 0", "read-only"),
        (kpca.NoveltyDetector(), "m.estimator_.eigenvalues_ = [1]", "cannot be set"),
        (kpca.NoveltyDetector(kpca.PCA(2)), "m.estimator_.mean_ = 0", "step of a fitted Novelty"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_edit_that_cannot_take_effect_is_an_error(estimator, statement, message):
    model = clone(estimator).fit(X, LABELS)
    with pytest.raises((ValueError, AttributeError), match=message):
        apply_edit(statement, model)
        (model.transform if hasattr(model, "transform") else model.predict)(NEW)


def test_copy_of_a_step_can_be_edited():
    step = kpca.ComponentClassifier(kpca.PCA(2)).fit(X, LABELS).reducer_
    edited = copy.deepcopy(step)
    edited.components_ *= -1
    assert_allclose(edited.transform(NEW), -step.transform(NEW))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (kpca.PCA(standardize=True), "standardize=True needs a fit"),
        (kpca.PCA(rotation="varimax"), "rotation='varimax' needs a fit"),
        (kpca.PCA(missing="impute"), "missing='impute' needs a fit"),
        (RBF, "cannot be built"),
    ],
)
def test_state_that_no_attribute_holds_cannot_be_rebuilt(estimator, message):
    model = clone(estimator)
    model.components_, model.mean_, model.eigenvalues_ = np.eye(5), np.zeros(5), np.ones(5)
    with pytest.raises(ValueError, match=message):
        model.transform(NEW)


INCOMPLETE = np.where(np.arange(X.size).reshape(X.shape) % 7 == 0, np.nan, X)


@pytest.mark.parametrize("parameters", [{}, {"standardize": True}, {"center": False}])
def test_edited_mean_moves_the_imputer(parameters):
    model, shift = kpca.PCA(2, missing="impute", **parameters).fit(INCOMPLETE), np.arange(5) * 10
    scores, completed = model.transform(INCOMPLETE), model.impute(INCOMPLETE)
    model.mean_ += shift
    assert_allclose(model.transform(INCOMPLETE + shift), scores, atol=1e-10)
    assert_allclose(model.impute(INCOMPLETE + shift), completed + shift)


def test_command_imputes_with_reordered_components(command, tmp_path):
    model = kpca.PCA().fit(X)
    model.components_ = model.components_[::-1]
    model.explained_variance_ = model.explained_variance_[::-1]
    model.save(tmp_path / "model.kpca")
    np.save(tmp_path / "rows.npy", np.where(np.arange(5) == 0, np.nan, NEW))
    arguments = [command, "impute", "model.kpca", "rows.npy", "-o", "completed.npy"]
    subprocess.run(arguments, cwd=tmp_path, check=True)
    slopes = np.linalg.lstsq(X[:, 1:] - X[:, 1:].mean(axis=0), X[:, 0])[0]
    expected = X[:, 0].mean() + (NEW - X.mean(axis=0))[:, 1:] @ slopes
    assert_allclose(np.load(tmp_path / "completed.npy")[:, 0], expected)

    model.components_ = 2 * model.components_
    model.save(tmp_path / "model.kpca")
    assert b"orthonormal" in subprocess.run(arguments, cwd=tmp_path, capture_output=True).stderr
