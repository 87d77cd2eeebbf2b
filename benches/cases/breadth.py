"""Inputs that no threshold was tuned on. The target is to be at least as fast as scikit-learn."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import versus
from harness import Array, Result, measure_interleaved, register_case
from scipy import sparse
from sklearn import datasets, decomposition, preprocessing
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from workloads import SEED, make_mix

import kpca

TABLE = "Other inputs"
ITERATIVE_SOLVERS = ["arpack", "randomized"]


def _compare_kernel_pca(
    name: str, x: Any, k: Any, solvers: list[str] = ITERATIVE_SOLVERS, **kernel: Any
) -> Result:
    settings = {"kernel": "rbf", "n_components": k, **kernel}
    return versus.compare_fit_transform(
        f"KernelPCA, {name}, k {k}", "KernelPCA", x, solvers, **settings
    )


def _compare_pca(name: str, x: Any, k: Any, solvers: list[str]) -> Result:
    return versus.compare_fit_transform(f"PCA, {name}, k {k}", "PCA", x, solvers, n_components=k)


def _make_patches(count: int, side: int) -> Array:
    image = datasets.load_sample_image("china.jpg").mean(axis=2) / 255
    patches = extract_patches_2d(image, (side, side), max_patches=count, random_state=SEED)
    return np.asarray(patches).reshape(count, -1)


def _make_documents(count: int) -> Any:
    """Tf-idf rows of 150 words each, drawn by Zipf's law from 20 overlapping topics."""
    rng = np.random.default_rng(SEED)
    ranks = np.minimum(rng.zipf(1.2, (count, 150)), 20_000)
    words = np.where(ranks < 30, ranks, ranks + 500 * rng.integers(20, size=(count, 1)))
    cells = np.ones(words.size), (np.repeat(np.arange(count), 150), words.ravel())
    return TfidfTransformer().fit_transform(sparse.csr_matrix(cells, shape=(count, 30_001)))


@register_case(TABLE)
def measure_kernels() -> Iterator[Result]:
    x = make_mix(3500, 40)
    for kernel in "linear", "poly", "sigmoid", "cosine":
        yield _compare_kernel_pca(f"{kernel}, mix(3,500, 40)", x, 6, kernel=kernel)
    yield _compare_kernel_pca("degree 2.5", x, 6, kernel="poly", degree=2.5, coef0=6)
    yield _compare_kernel_pca("poly, far from zero", x + 100, 6, kernel="poly")
    yield _compare_kernel_pca("precomputed, 3,500 rows", rbf_kernel(x), 6, kernel="precomputed")
    # scikit-learn takes these two only precomputed, so its time includes the kernel matrix.
    for kernel in "laplacian", "chi2":
        model = kpca.KernelPCA(6, kernel=kernel)
        calls = partial(model.fit_transform, abs(x)), partial(_fit_precomputed, abs(x), kernel)
        (kpca_time, scores), (peer, expected) = measure_interleaved(*calls)
        np.testing.assert_allclose(scores, expected, atol=1e-6)
        yield Result(f"KernelPCA, {kernel}, mix(3,500, 40), k 6", kpca_time, peer, "arpack")


def _fit_precomputed(x: Array, kernel: str) -> Array:
    matrix = pairwise_kernels(x, metric=kernel, gamma=1 / x.shape[1])
    peer = decomposition.KernelPCA(6, kernel="precomputed", eigen_solver="arpack", copy_X=False)
    return np.asarray(peer.fit_transform(matrix))


@register_case(TABLE)
def measure_spectra() -> Iterator[Result]:
    rng, digits = np.random.default_rng(SEED), datasets.load_digits().data / 16
    wine = preprocessing.scale(datasets.load_wine().data)
    yield _compare_kernel_pca("wine", wine, None, ["auto"])
    yield _compare_kernel_pca("digits", digits, None, ["auto"], gamma=0.2)
    yield _compare_kernel_pca("digits", digits, 256, ["auto", *ITERATIVE_SOLVERS], gamma=0.2)
    yield _compare_kernel_pca("digits", digits, 30, ["auto", *ITERATIVE_SOLVERS], gamma=0.2)
    yield _compare_kernel_pca("mix(6,000, 30)", make_mix(6000, 30), 300)
    yield _compare_kernel_pca("mix(300, 12,000)", make_mix(300, 12_000), 5, ["auto", "arpack"])
    yield _compare_kernel_pca("mix(1,500, 5,000)", make_mix(1500, 5000), 3, ["auto"])
    yield _compare_kernel_pca("narrow gamma, mix(4,000, 20)", make_mix(4000, 20), 5, gamma=1)
    yield _compare_kernel_pca("noise, 4,000 x 200", rng.standard_normal((4000, 200)), 10)
    yield _compare_kernel_pca("5,000 image patches", _make_patches(5000, 8), 20, gamma=0.5)
    roll = datasets.make_swiss_roll(7000, noise=0.1, random_state=SEED)[0]
    yield _compare_kernel_pca("swiss roll, 7,000 rows", roll, 3, gamma=0.02)
    yield _compare_kernel_pca(
        "cosine, 5,000 tf-idf rows", _make_documents(5000), 10, kernel="cosine"
    )
    yield _compare_kernel_pca("5,000 tf-idf rows", _make_documents(5000), 10, gamma=1)


@register_case(TABLE)
def measure_linear() -> Iterator[Result]:
    rng, tall = np.random.default_rng(SEED), make_mix(30_000, 500)
    yield _compare_pca("digits", datasets.load_digits().data, None, ["auto", "full"])
    yield _compare_pca("mix(30,000, 500)", tall, None, ["auto"])
    yield _compare_pca("mix(30,000, 500)", tall, 0.95, ["auto"])
    yield _compare_pca("the same in float32", tall.astype(np.float32), 20, ["auto", "randomized"])
    yield _compare_pca(
        "the same in Fortran order", np.asfortranarray(tall), 20, ["auto", "randomized"]
    )
    yield _compare_pca("mix(3,000,000, 4)", make_mix(3_000_000, 4), 2, ["auto"])
    yield _compare_pca(
        "200,000 image patches", _make_patches(200_000, 12), 30, ["auto", "randomized"]
    )
    yield _compare_pca(
        "noise, 4,000 x 2,500", rng.standard_normal((4000, 2500)), 10, ITERATIVE_SOLVERS
    )
    yield _compare_pca("mix(100, 200,000)", make_mix(100, 200_000), None, ["auto"])
    yield _compare_pca("mix(1,500, 1,500)", make_mix(1500, 1500), None, ["auto", "covariance_eigh"])
    yield _compare_pca(
        "mix(5,000, 3,000)", make_mix(5000, 3000), 200, ["covariance_eigh", "randomized"]
    )
    yield _compare_pca("mix(5,000, 1,000)", make_mix(5000, 1000), 0.9, ["covariance_eigh"])
    decaying = rng.normal(size=(4000, 99)) * 0.9 ** np.arange(99) @ rng.normal(size=(99, 2000))
    decaying = (decaying + 0.01 * rng.normal(size=decaying.shape)).astype(np.float32)
    yield _compare_pca(
        "decaying spectrum, 4,000 x 2,000 in float32", decaying, 40, ITERATIVE_SOLVERS
    )
    big = make_mix(8000, 4000).astype(np.float32)
    yield _compare_pca("mix(8,000, 4,000) in float32", big, 5, ITERATIVE_SOLVERS)
    yield _compare_pca("20,000 tf-idf rows", _make_documents(20_000), 50, ["arpack"])
    yield _compare_pca("mix(2,000, 40)", make_mix(2000, 40), "mle", ["auto"])


def _compare_method(name: str, kpca_model: Any, peer: Any, method: str, x: Any) -> Result:
    calls = (partial(getattr(model, method), x) for model in (kpca_model, peer))
    (kpca_time, result), (peer_time, expected) = measure_interleaved(*calls, seconds=1)
    if sparse.issparse(expected):
        assert abs(result - expected).max() < 1e-6
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)
    return Result(f"{type(kpca_model).__name__}.{method}, {name}", kpca_time, peer_time)


@register_case(TABLE)
def measure_calls() -> Iterator[Result]:
    x = make_mix(200_000, 60)
    scalers = kpca.StandardScaler(), preprocessing.StandardScaler()
    yield _compare_method("200,000 x 60", *scalers, "fit_transform", x)
    yield _compare_method("one row", *scalers, "transform", x[:1])
    yield _compare_method("100 rows", *scalers, "partial_fit", x[:100])
    scalers = kpca.StandardScaler(with_mean=False), preprocessing.StandardScaler(with_mean=False)
    yield _compare_method(
        "20,000 tf-idf rows, by column", *scalers, "fit", _make_documents(20_000).tocsc()
    )
    yield _compare_method("20,000 tf-idf rows", *scalers, "transform", _make_documents(20_000))
    models = kpca.PCA(12).fit(x), decomposition.PCA(12).fit(x)
    yield _compare_method("one row", *models, "transform", x[:1])
    yield _compare_method("200,000 x 60", *models, "transform", x)
    yield _compare_method("200,000 x 60", *models, "inverse_transform", models[1].transform(x))
    yield _compare_method("200,000 x 60", *models, "score_samples", x)
    wide = make_mix(400, 10_000)
    models = kpca.PCA(150).fit(wide), decomposition.PCA(150, svd_solver="full").fit(wide)
    for name, rows in ("one row", wide[:1]), ("400 rows", wide):
        label = f"{name} of 10,000 columns, k 150"
        yield _compare_method(label, *models, "transform", rows)
        yield _compare_method(label, *models, "inverse_transform", models[1].transform(rows))
    incremental_models = kpca.IncrementalPCA(12), decomposition.IncrementalPCA(12)
    yield _compare_method("300 rows", *incremental_models, "partial_fit", x[:300])


@register_case(TABLE)
def measure_files() -> Iterator[Result]:
    x = make_mix(5000, 100)
    kpca_model = kpca.KernelPCA(10, kernel="rbf").fit(x)
    peer = decomposition.KernelPCA(10, kernel="rbf", eigen_solver="arpack").fit(x)
    with tempfile.TemporaryDirectory() as directory:
        model, pickled = Path(directory, "model.kpca"), Path(directory, "model.pickle")
        (save_time, _), (pickle_time, _) = measure_interleaved(
            lambda: kpca_model.save(model), lambda: _write_pickle(peer, pickled)
        )
        yield Result("save, 5,000 x 100", save_time, pickle_time, "pickle")
        (load_time, _), (unpickle_time, _) = measure_interleaved(
            lambda: kpca.load(model).transform(x[:1]),
            lambda: pickle.loads(pickled.read_bytes()).transform(x[:1]),
        )
        yield Result("load, then transform one row", load_time, unpickle_time, "pickle")


def _write_pickle(model: Any, path: Path) -> None:
    """Pickle `model` and call fsync, as `save` does."""
    with path.open("wb") as file:
        pickle.dump(model, file)
        file.flush()
        os.fsync(file.fileno())
