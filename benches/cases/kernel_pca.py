"""Exact Kernel PCA with the RBF kernel."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import versus
from harness import (
    Array,
    Result,
    format_megabytes,
    measure_interleaved,
    register_case,
    run_in_new_process,
)
from sklearn.datasets import make_moons
from sklearn.decomposition import KernelPCA
from workloads import SEED, make_circles, make_mix

import kpca

TABLE = "Kernel PCA"
# The maximum ratio of kpca's peak memory to the peer's.
MAX_MEMORY_RATIO = 0.6


def _compare_rbf(name: str, x: Array, k: int, target: float, gamma: Any = None) -> Result:
    # From ten components up `auto` is the dense solver, which is far the slowest at 10,000 rows.
    solvers = ["arpack", "randomized"] + (["auto"] if len(x) <= 2000 else [])
    settings = {"kernel": "rbf", "gamma": gamma, "n_components": k}

    return versus.compare_fit_transform(
        f"{name}, k {k}", "KernelPCA", x, solvers, target, **settings
    )


def _fit_once(estimator: Any, x: Array) -> None:
    estimator.fit_transform(x)


def _add_peak_memory(result: Result, x: Array, k: int, gamma: Any = None) -> Result:
    settings = {"kernel": "rbf", "gamma": gamma, "n_components": k}
    estimators = kpca.KernelPCA(**settings), KernelPCA(**settings, eigen_solver=result.peer_name)
    peak, peer_peak = (run_in_new_process(partial(_fit_once, model), x)[1] for model in estimators)
    result.note += f"; peak {format_megabytes(peak)} against {format_megabytes(peer_peak)}"
    result.is_within_bounds = peak <= MAX_MEMORY_RATIO * peer_peak
    return result


@register_case(TABLE)
def measure_small() -> Iterator[Result]:
    yield _compare_rbf("moons(100)", make_moons(100, random_state=123 + SEED)[0], 2, 2, gamma=15)
    yield _compare_rbf("circles(500)", make_circles(500), 2, 5, gamma=2)
    yield _compare_rbf("mix(2,000, 64)", make_mix(2000, 64), 10, 3)


@register_case(TABLE)
def measure_rings() -> Iterator[Result]:
    x = make_circles(10_000)
    yield _add_peak_memory(_compare_rbf("circles(10,000)", x, 2, 50, gamma=2), x, 2, gamma=2)


@register_case(TABLE)
def measure_large() -> Iterator[Result]:
    x = make_mix(10_000, 64)
    yield _add_peak_memory(_compare_rbf("mix(10,000, 64)", x, 10, 5), x, 10)
    yield _compare_rbf("the same in float32", x.astype(np.float32), 10, 5)
    yield _compare_rbf("mix(10,000, 64)", x, 50, 4)
    yield _compare_rbf("mix(10,000, 784)", make_mix(10_000, 784), 20, 3)


@register_case(TABLE)
def measure_transform() -> Iterator[Result]:
    x, new = np.split(make_mix(20_000, 64), 2)
    kpca_model = kpca.KernelPCA(10, kernel="rbf").fit(x)
    peer = KernelPCA(10, kernel="rbf", eigen_solver="arpack").fit(x)
    for name, rows, target in ("10,000 new rows", new, 8), ("one row", new[:1], 5):
        calls = (partial(model.transform, rows) for model in (kpca_model, peer))
        (kpca_time, scores), (peer_time, expected) = measure_interleaved(*calls)
        np.testing.assert_allclose(scores, expected, atol=1e-6)
        yield Result(f"transform, {name}", kpca_time, peer_time, target=target)
