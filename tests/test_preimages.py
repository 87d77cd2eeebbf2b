"""Pre-images: `inverse_transform` and `denoise`."""

import pickle

import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_circles

import kpca

KERNELS = ["rbf", "poly", "sigmoid", "cosine", "laplacian", "chi2"]
METHODS = ["fixed_point", "distance", "learned"]

pytestmark = pytest.mark.filterwarnings("ignore:the kernel is indefinite")


def compute_mean_square(values):
    return np.mean(values**2)


def make_curve(rows, noise, seed):
    """Positive rows on a curve in six columns, clean and noisy."""
    rng = np.random.RandomState(seed)
    clean = 3 + np.sin(rng.rand(rows, 1) * [2, 3, 4, 5, 6, 7] + np.arange(6))
    return clean, clean + noise * rng.randn(rows, 6)


@pytest.fixture(scope="module")
def digits():
    clean = load_digits().data / 16
    noisy = clean + np.random.RandomState(0).normal(0, 0.25, clean.shape)
    order = np.random.RandomState(1).permutation(len(clean))
    train, test = order[:1000], order[1300:]
    return {"clean": clean[train], "noisy": noisy[train]}, clean[test], noisy[test]


@pytest.mark.parametrize(("trained_on", "error"), [("noisy", 0.018912), ("clean", 0.013438)])
def test_digits_give_the_reference_errors(digits, trained_on, error):
    training, clean, noisy = digits
    model = kpca.KernelPCA(256, kernel="rbf", gamma=0.2).fit(training[trained_on])
    assert compute_mean_square(model.denoise(noisy) - clean) == pytest.approx(error, abs=1e-5)


def test_settings_tuned_on_noisy_rows_alone_beat_the_best_linear_pca(digits):
    training, clean, noisy = digits
    tuning = kpca.tune(training["noisy"], goal="denoise")
    model = kpca.KernelPCA(**tuning.best_params_).fit(training["noisy"])
    assert compute_mean_square(model.denoise(noisy) - clean) < 0.0285
    assert tuning.noise_variance_ == pytest.approx(0.25**2, rel=0.2)


@pytest.mark.parametrize(
    "settings",
    [
        *({"kernel": kernel} for kernel in KERNELS),
        *({"kernel": "rbf", "preimage": method} for method in METHODS),
        {"kernel": "rbf", "n_landmarks": 60},
        {"kernel": "laplacian", "n_landmarks": 60},
        {"kernel": "rbf", "standardize": True},
    ],
    ids=str,
)
def test_every_kernel_and_method_removes_noise_by_default(settings):
    (_, training), (clean, noisy) = make_curve(400, 0.02, 0), make_curve(100, 0.15, 1)
    gamma = {"sigmoid": 0.01, "cosine": None}.get(settings["kernel"], "median")
    model = kpca.KernelPCA(4, gamma=gamma, **settings).fit(training)
    assert compute_mean_square(model.denoise(noisy) - clean) < compute_mean_square(noisy - clean)
    assert (
        compute_mean_square(model.inverse_transform(model.transform(clean)) - clean)
        < 0.05 * clean.var()
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0), (1e5, 1e9)])
def test_units_and_origin_do_not_matter(method, unit, origin):
    (_, training), (_, noisy) = make_curve(200, 0.05, 0), make_curve(20, 0.15, 1)
    model = kpca.KernelPCA(5, kernel="rbf", gamma="median", preimage=method)
    plain = model.fit(training).denoise(noisy)
    moved = model.fit(training * unit + origin).denoise(noisy * unit + origin)
    assert_allclose((moved - origin) / unit, plain, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_preimage_of_a_far_row_is_bounded_and_is_reported(method):
    X, _ = make_circles(300, factor=0.2, noise=0.05, random_state=0)
    model = kpca.KernelPCA(6, kernel="rbf", gamma=2, preimage=method).fit(X)
    with pytest.warns(kpca.FitWarning, match="did not converge for 2 of 3 rows"):
        actual = model.denoise([[1, 0], [1e3, 0], [-1e12, 1e12]])
    assert np.abs(actual).max() < 2


@pytest.mark.filterwarnings("ignore::kpca.FitWarning")
@pytest.mark.parametrize("kernel", KERNELS)
def test_extreme_rows_and_scores_give_finite_preimages(kernel):
    model = kpca.KernelPCA(3, kernel=kernel).fit(make_curve(100, 0.05, 0)[1])
    assert np.isfinite(model.denoise(np.full((1, 6), 1e6))).all()
    assert np.isfinite(model.inverse_transform([[1e6, -1e6, 0], [0, 0, 0]])).all()


def test_pca_denoises_by_projection():
    _, X = make_curve(100, 0.1, 0)
    peer = sklearn.decomposition.PCA(2).fit(X)
    for model in kpca.PCA(2, whiten=True), kpca.KernelPCA(2), kpca.IncrementalPCA(2):
        assert_allclose(model.fit(X).denoise(X), peer.inverse_transform(peer.transform(X)))


def compute_quadratic_kernel(x, y):
    return (x @ y / 50 + 1) ** 2


@pytest.mark.parametrize("kernel", ["rbf", "poly", "cosine", compute_quadratic_kernel])
def test_learned_inverse_matches_scikit_learn(kernel):
    (_, X), (_, new) = make_curve(60, 0.1, 0), make_curve(10, 0.1, 1)
    settings = {"kernel": kernel, "fit_inverse_transform": True, "alpha": 0.1}
    peer = sklearn.decomposition.KernelPCA(3, **settings).fit(X)
    model = pickle.loads(pickle.dumps(kpca.KernelPCA(3, **settings).fit(X)))
    expected = peer.inverse_transform(peer.transform(new))
    assert_allclose(model.inverse_transform(model.transform(new)), expected, atol=1e-6)
    assert_allclose(model.denoise(new), expected, atol=1e-6)
    assert_allclose(model.dual_coef_, peer.dual_coef_, atol=1e-5)
    assert_allclose(model.X_transformed_fit_, peer.X_transformed_fit_, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"fit_inverse_transform": True}, {"n_landmarks": 30}])
def test_saved_model_gives_the_same_preimages_and_keeps_float32(settings, tmp_path):
    _, X = make_curve(150, 0.1, 0)
    model = kpca.KernelPCA(4, kernel="rbf", **settings).fit(X)
    model.save(tmp_path / "model")
    assert_array_equal(kpca.load(tmp_path / "model").denoise(X), model.denoise(X))
    assert model.denoise(X.astype("f4")).dtype == np.float32


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kernel": "precomputed"}, "no input space"),
        ({"kernel": compute_quadratic_kernel}, "fit_inverse_transform=True"),
        ({"kernel": "laplacian", "preimage": "fixed_point"}, "needs a smooth"),
        ({"kernel": "rbf", "n_components": 3}, "2 columns, but the model has 3 components"),
    ],
)
def test_unsupported_inverse_transform_raises_a_specific_error(settings, cause):
    X = np.eye(8) + 1
    model = kpca.KernelPCA(**{"n_components": 2, **settings}).fit(X)
    with pytest.raises(ValueError, match=cause):
        model.inverse_transform([[0.1, 0.1]])
