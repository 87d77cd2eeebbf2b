"""Denoising, novelty detection, importances and tuning."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Array, Result, measure_best_time, measure_interleaved, register_case
from pyod.models.kpca import KPCA
from sklearn import datasets, decomposition, linear_model
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from workloads import SEED, make_mix

import kpca

TABLE = "Denoising, monitoring and tuning"


def _iterate_fixed_point(peer: Any, x: Array) -> Array:
    """Run Mika's fixed-point iteration on all rows, removing each once it converges."""
    weights = peer.eigenvectors_ / np.sqrt(peer.eigenvalues_)
    coefficients = peer.transform(x) @ weights.T
    coefficients += (1 - coefficients.sum(axis=1, keepdims=True)) / len(peer.X_fit_)
    actual, active = x.copy(), np.arange(len(x))
    while len(active):
        terms = coefficients[active] * rbf_kernel(actual[active], peer.X_fit_, gamma=peer.gamma)
        step = terms @ peer.X_fit_ / terms.sum(axis=1, keepdims=True) - actual[active]
        actual[active] += step
        active = active[np.abs(step).max(axis=1) > 1e-6]
    return actual


def _compare_denoise(name: str, train: Array, new: Array, k: int, gamma: float) -> Result:
    model = kpca.KernelPCA(k, kernel="rbf", gamma=gamma).fit(train)
    peer = decomposition.KernelPCA(k, kernel="rbf", gamma=gamma, eigen_solver="arpack").fit(train)
    calls = partial(model.denoise, new), partial(_iterate_fixed_point, peer, new)
    (kpca_time, actual), (peer_time, expected) = measure_interleaved(*calls)
    # A row between two local optima may converge to either.
    assert np.mean(np.abs(actual - expected).max(axis=1) < 1e-3) > 0.98
    return Result(f"denoise, {name}, k {k}", kpca_time, peer_time, "NumPy fixed point", 3)


@register_case(TABLE)
def measure_denoising() -> Iterator[Result]:
    digits = datasets.load_digits().data / 16
    noisy = digits + np.random.default_rng(SEED).normal(0, 0.25, digits.shape)
    yield _compare_denoise("797 digits on 1,000", noisy[:1000], noisy[1000:], 256, 0.2)
    x = make_mix(7000, 30)
    yield _compare_denoise("2,000 rows on mix(5,000, 30)", x[:5000], x[5000:], 40, 1 / 30)

    settings = {"kernel": "rbf", "gamma": 0.2, "fit_inverse_transform": True, "alpha": 0.01}
    models = kpca.KernelPCA(64, **settings), decomposition.KernelPCA(64, **settings)
    calls = (partial(_run_round_trip, model, noisy) for model in models)
    (kpca_time, actual), (peer, expected) = measure_interleaved(*calls)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    yield Result("the learned inverse, fitted and used on digits", kpca_time, peer, "scikit-learn")
    for method in "distance", "learned":
        model = kpca.KernelPCA(64, kernel="rbf", gamma=0.2, preimage=method)
        seconds, _ = measure_best_time(partial(_run_round_trip, model, noisy))
        yield Result(f'the same with preimage="{method}"', seconds)


def _run_round_trip(model: Any, x: Array) -> Array:
    return np.asarray(model.inverse_transform(model.fit_transform(x)))


@register_case(TABLE)
def measure_novelty() -> Iterator[Result]:
    normal, new = np.split(make_mix(12_000, 30), [2000])
    settings = {"n_components": 50, "kernel": "rbf", "gamma": 1 / 30}
    detector, peer = (
        kpca.NoveltyDetector(kpca.KernelPCA(**settings), standardize=False),
        KPCA(**settings),
    )
    (kpca_time, _), (peer_time, _) = measure_interleaved(
        partial(detector.fit, normal), partial(peer.fit, normal)
    )
    note = "kpca makes eleven fits, for cross-validated limits; the peer makes one"
    yield Result(
        "novelty, fit on mix(2,000, 30), k 50", kpca_time, peer_time, "PyOD", None, note=note
    )
    kpca_time, actual = measure_best_time(partial(detector.statistics, new))
    peer_time, expected = measure_best_time(partial(peer.decision_function, new))
    np.testing.assert_allclose(actual.spe, expected, atol=1e-6)
    yield Result("novelty, scoring 10,000 rows", kpca_time, peer_time, "PyOD", 5)
    yield Result(
        "contributions of 10,000 rows", measure_best_time(partial(detector.contributions, new))[0]
    )


@register_case(TABLE)
def measure_importances() -> Iterator[Result]:
    x, model = make_mix(5000, 30), kpca.KernelPCA(10, kernel="rbf")
    seconds, _ = measure_best_time(lambda: model.fit(x).feature_importances_)
    yield Result("fit and feature_importances_, mix(5,000, 30), k 10", seconds)


def _compare_tune(name: str, x: Array, y: Array) -> Result:
    gammas, counts = [0.1, 0.3, 1, 3, 10, 30], [1, 2, 4, 8]
    kpca_time, tuning = measure_best_time(
        lambda: kpca.tune(x, y, kernels="rbf", gammas=gammas, n_components=counts)
    )
    reducer = decomposition.KernelPCA(kernel="rbf", eigen_solver="arpack")
    pipeline = make_pipeline(reducer, linear_model.LogisticRegression())
    grid = {"kernelpca__gamma": gammas, "kernelpca__n_components": counts}
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, grid, cv=folds, refit=False, n_jobs=-1)
    # Twice, since the first call also starts the peer's worker processes.
    peer = min(measure_best_time(lambda: search.fit(x, y), seconds=0)[0] for _ in range(2))
    note = f"accuracy {tuning.best_score_:.4f} against {search.best_score_:.4f}"
    is_within_bounds = bool(tuning.best_score_ and tuning.best_score_ >= 0.99)
    label = f"tune, {name}, 24 candidates"
    return Result(
        label, kpca_time, peer, "GridSearchCV", 5, note=note, is_within_bounds=is_within_bounds
    )


@register_case(TABLE)
def measure_tuning() -> Iterator[Result]:
    yield _compare_tune("moons(2,000)", *datasets.make_moons(2000, noise=0.05, random_state=SEED))
    rings = datasets.make_circles(2000, factor=0.2, noise=0.1, random_state=SEED)
    yield _compare_tune("circles(2,000)", *rings)
    x, y = datasets.load_digits(return_X_y=True)
    noisy = x / 16 + np.random.default_rng(SEED).normal(0, 0.25, x.shape)
    for goal, call in (
        ("separate", partial(kpca.tune, x, y)),
        ("denoise", partial(kpca.tune, noisy)),
    ):
        seconds, candidates = measure_best_time(partial(call, goal=goal), seconds=0)
        yield Result(f"tune to {goal} digits, {len(candidates)} default candidates", seconds)
