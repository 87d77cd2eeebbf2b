"""Kernel PCA past the size at which scikit-learn runs out of memory."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import (
    Array,
    Result,
    format_megabytes,
    measure_best_time,
    measure_gemm_rate,
    register_case,
    run_in_new_process,
)
from sklearn.decomposition import PCA, KernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from versus import count_equivalent_passes
from workloads import make_circles, make_mix

import kpca

TABLE = "Kernel PCA at scale"
GIGABYTE = 10**9
# The minimum FLOP/s of the 100,000-row fit, as a fraction of NumPy's matrix product.
MIN_GEMM_RATE_FRACTION = 0.6


def _fit(estimator: Any, x: Array) -> tuple[Array, int]:
    """Return the eigenvalues, and kpca's pass count."""
    scores = estimator.fit_transform(x)
    passes = estimator.fit_report_.passes if isinstance(estimator, kpca.KernelPCA) else 0
    return np.einsum("ij,ij->j", scores, scores), passes


def _create_nystroem(landmarks: int, column_count: int, seed: int = 0) -> Any:
    features = Nystroem(gamma=1 / column_count, n_components=landmarks, random_state=seed)
    return make_pipeline(features, PCA(10))


@register_case(TABLE)
def measure_million_rows() -> Iterator[Result]:
    x, model = make_circles(1_000_000), kpca.KernelPCA(2, kernel="rbf", gamma=2)
    _, memory, _ = run_in_new_process(partial(_fit, model), x)
    kpca_time, _ = measure_best_time(lambda: model.fit_transform(x), seconds=3)
    peer = KernelPCA(2, kernel="rbf", gamma=2, eigen_solver="arpack")
    peer_time, _ = measure_best_time(partial(peer.fit_transform, make_circles(10_000)), seconds=3)
    report = model.fit_report_
    note = f"{report.solver}; peak {format_megabytes(memory)}"
    is_within_bounds = report.exact and memory < GIGABYTE
    yield Result(
        "circles(1,000,000), exact",
        kpca_time,
        peer_time,
        "on 10,000 rows",
        note=note,
        is_within_bounds=is_within_bounds,
    )


@register_case(TABLE)
def measure_bounded() -> Iterator[Result]:
    row_count, column_count, k = 100_000, 64, 10
    x, model = (
        make_mix(row_count, column_count),
        kpca.KernelPCA(k, kernel="rbf", max_memory=GIGABYTE),
    )
    _, idle_memory, _ = run_in_new_process(partial(_fit_first_rows, model), x)
    seconds, memory, (_, passes) = run_in_new_process(partial(_fit, model), x)
    # Only the products that any pass must do: one triangle of x xᵀ, and the kernel times k vectors.
    rate = count_equivalent_passes(passes, x) * row_count**2 * (column_count + 2 * k) / seconds
    rate_fraction = rate / measure_gemm_rate()
    note = (
        f"{passes} passes at {rate / 1e9:.0f} GFLOP/s; "
        f"peak {format_megabytes(memory)}, of which "
        f"{format_megabytes(idle_memory)} is Python and the input"
    )
    is_within_bounds = memory - idle_memory <= GIGABYTE and rate_fraction >= MIN_GEMM_RATE_FRACTION
    yield Result(
        "mix(100,000, 64), exact, 1 GB budget",
        seconds,
        note=note,
        is_within_bounds=is_within_bounds,
    )


def _fit_first_rows(estimator: Any, x: Array) -> None:
    estimator.fit(x[:100])


@register_case(TABLE)
def measure_landmarks() -> Iterator[Result]:
    x, model = make_mix(500_000, 64), kpca.KernelPCA(10, kernel="rbf", n_landmarks=1000)
    kpca_time, memory, (values, _) = run_in_new_process(partial(_fit, model), x)
    peer, peer_memory, (peer_values, _) = run_in_new_process(
        partial(_fit, _create_nystroem(1000, 64)), x
    )
    # Both project onto a subspace, so both underestimate, and larger eigenvalues are more accurate.
    gain = values / peer_values - 1
    note = (
        f"peak {format_megabytes(memory)} against {format_megabytes(peer_memory)}; "
        f"eigenvalues {gain.min():.2%} to {gain.max():.2%} closer to exact"
    )
    is_within_bounds = memory <= peer_memory / 10 and gain.min() >= 0
    name = "mix(500,000, 64), 1,000 landmarks"
    yield Result(
        name, kpca_time, peer, "Nystroem, PCA", 3, note=note, is_within_bounds=is_within_bounds
    )


@register_case("Landmark accuracy")
def measure_accuracy() -> Iterator[Result]:
    plain = make_mix(20_000, 64)
    contaminated = plain.copy()
    contaminated[::20] *= 5
    contaminated[1::100] = 0.3 * contaminated[1::100] + 3
    for name, x in ("mix(20,000, 64)", plain), ("with 5% outliers, 1% cluster", contaminated):
        exact = kpca.KernelPCA(10, kernel="rbf").fit(x).eigenvalues_
        for count in 50, 200, 1000, 2000:
            model = kpca.KernelPCA(10, kernel="rbf", n_landmarks=count)
            kpca_time, (values, _) = measure_best_time(partial(_fit, model, x), seconds=0.5)
            errors, times = [], []
            for seed in range(3 if count < 2000 else 1):
                start = time.perf_counter()
                errors.append(np.max(1 - _fit(_create_nystroem(count, 64, seed), x)[0] / exact))
                times.append(time.perf_counter() - start)
            error, estimate = np.max(1 - values / exact), model.fit_report_.error_estimate
            note = f"error {error:.2%}, estimated {estimate:.2%}; uniform {np.mean(errors):.2%}"
            is_within_bounds = error <= np.mean(errors) and error <= estimate <= 3 * error
            label = f"{name}, {count:,} landmarks"
            yield Result(
                label,
                kpca_time,
                min(times),
                "Nystroem, PCA",
                None,
                note=note,
                is_within_bounds=is_within_bounds,
            )
