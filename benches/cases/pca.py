"""PCA: tall, wide, large, sparse and incremental."""

from collections.abc import Iterator

import numpy as np
import versus
from harness import Result, measure_best_time, register_case
from scipy import sparse
from sklearn.decomposition import IncrementalPCA
from workloads import SEED, make_mix

import kpca

TABLE = "PCA"


def _compare_pca(
    row_count: int, column_count: int, k: int, solvers: list[str], target: float
) -> Result:
    name, x = f"mix({row_count:,}, {column_count:,}), k {k}", make_mix(row_count, column_count)

    return versus.compare_fit_transform(name, "PCA", x, solvers, target, n_components=k)


@register_case(TABLE)
def measure_tall() -> Iterator[Result]:
    yield _compare_pca(178, 13, 2, ["auto", "full", "arpack", "randomized"], 2)
    yield _compare_pca(1_000_000, 50, 10, ["auto", "arpack", "randomized"], 2)
    yield _compare_pca(60_000, 784, 50, ["auto", "randomized"], 1.2)


@register_case(TABLE)
def measure_wide() -> Iterator[Result]:
    yield _compare_pca(500, 20_000, 10, ["arpack", "randomized"], 2)
    yield _compare_pca(10_000, 5_000, 20, ["arpack", "randomized"], 2)


@register_case(TABLE)
def measure_sparse_table() -> Iterator[Result]:
    x = sparse.random_array((50_000, 20_000), density=0.005, format="csr", rng=SEED)
    name = "sparse 50,000 x 20,000, 0.5% filled, k 10"
    yield versus.compare_fit_transform(name, "PCA", x, ["arpack"], 2, n_components=10)


@register_case(TABLE)
def measure_incremental() -> Iterator[Result]:
    x = make_mix(100_000, 100)
    kpca_time, model = measure_best_time(lambda: kpca.IncrementalPCA(10).fit(x))
    peer_time, _ = measure_best_time(lambda: IncrementalPCA(10).fit(x))
    expected = np.linalg.eigvalsh(np.cov(x.T))[::-1][:10]
    np.testing.assert_allclose(model.explained_variance_, expected, rtol=1e-9)
    yield Result("IncrementalPCA, mix(100,000, 100), k 10", kpca_time, peer_time, target=2)
