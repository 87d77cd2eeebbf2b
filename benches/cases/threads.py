"""Scaling with the thread count. The peer is kpca itself on one thread."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
from harness import Array, Result, format_duration, measure_interleaved, register_case
from joblib import cpu_count
from workloads import make_circles, make_mix

import kpca

TABLE = "Threads"


def _run_with_threads(count: int, call: Callable[[], Array]) -> Array:
    with patch.dict(os.environ, KPCA_NUM_THREADS=str(count)):
        return call()


def _measure_scaling(name: str, call: Callable[[], Array]) -> Result:
    cores = cpu_count()
    counts = sorted({min(1 << power, cores) for power in range(cores.bit_length() + 1)})
    times, scores = zip(
        *measure_interleaved(
            *(partial(_run_with_threads, count, call) for count in counts), seconds=0.3
        ),
        strict=True,
    )
    for parallel_scores in scores[1:]:
        np.testing.assert_allclose(parallel_scores, scores[0], atol=1e-5 * np.abs(scores[0]).max())
    note = "; ".join(f"{n}: {format_duration(time)}" for n, time in zip(counts, times, strict=True))
    return Result(name, times[-1], times[0], "on one thread", target=None, note=note)


def _measure_rbf(name: str, x: Array, k: int | None, **settings: float) -> Result:
    model = kpca.KernelPCA(k, kernel="rbf", **settings)
    return _measure_scaling(f"KernelPCA, {name}, k {k}", partial(model.fit_transform, x))


@register_case(TABLE)
def measure_kernel_threads() -> Iterator[Result]:
    yield _measure_rbf("circles(10,000)", make_circles(10_000), 2, gamma=2)
    yield _measure_rbf("circles(1,000,000)", make_circles(1_000_000), 2, gamma=2)
    for rows, columns, k in (2000, 64, 10), (10_000, 64, 10), (10_000, 64, 50), (10_000, 784, 20):
        yield _measure_rbf(f"mix({rows:,}, {columns})", make_mix(rows, columns), k)
    yield _measure_rbf(
        "mix(100,000, 64), 1,000 landmarks", make_mix(100_000, 64), 10, n_landmarks=1000
    )
    x, new = np.split(make_mix(20_000, 64), 2)
    model = kpca.KernelPCA(10, kernel="rbf").fit(x)
    yield _measure_scaling("KernelPCA.transform, 10,000 rows", partial(model.transform, new))


@register_case(TABLE)
def measure_linear_threads() -> Iterator[Result]:
    shapes = (1_000_000, 50, 10), (60_000, 784, 50), (500, 20_000, 10), (10_000, 5000, 20)
    for rows, columns, k in (*shapes, (1500, 1500, 1000)):
        call = partial(kpca.PCA(k).fit_transform, make_mix(rows, columns))
        yield _measure_scaling(f"PCA, mix({rows:,}, {columns:,}), k {k:,}", call)
