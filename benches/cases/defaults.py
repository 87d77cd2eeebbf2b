"""Jobs that users meet by default: many components, folds, counts, narrow kernels and Dask."""

import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import versus
from distributed import Client, LocalCluster
from harness import (
    COMMAND,
    Array,
    Result,
    format_duration,
    format_megabytes,
    measure_best_time,
    register_case,
)
from scipy import sparse
from sklearn import decomposition
from sklearn.datasets import make_swiss_roll
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from workloads import SEED, make_counts, make_mix

import kpca

TABLE = "Jobs with default settings"

# The largest time of a variance ratio, over that of the count that it selects.
MAX_RATIO_OVERHEAD = 1.3

# The largest time of a job with folds, in exact fits of 10 components.
MAX_FIT_COUNT = 40

# Calls of a few seconds are repeated for this long.
REPEAT_SECONDS = 8


def _time_fit(estimator: Any, x: Any, seconds: float = REPEAT_SECONDS) -> float:
    return measure_best_time(partial(estimator.fit_transform, x), seconds)[0]


@register_case(TABLE)
def measure_many_components() -> Iterator[Result]:
    x, model = make_mix(5000, 30), kpca.KernelPCA(0.95, kernel="rbf", gamma="median")
    seconds, count = _time_fit(model, x), len(model.eigenvalues_)
    peer = decomposition.KernelPCA(kernel="rbf", gamma=model.gamma_)
    peer_time = _time_fit(peer, x)
    np.testing.assert_allclose(model.eigenvalues_, peer.eigenvalues_[:count], rtol=1e-8)
    count_time = _time_fit(model.set_params(n_components=count), x)
    note = f"{count} components, which take {format_duration(count_time)} if given as a count"
    is_close = seconds <= MAX_RATIO_OVERHEAD * count_time
    name = "KernelPCA, mix(5,000, 30), median gamma, k 0.95"
    yield Result(name, seconds, peer_time, "all components", 5, note, is_close)

    seconds = _time_fit(model.set_params(n_components=None), x)
    np.testing.assert_allclose(model.eigenvalues_[:4000], peer.eigenvalues_[:4000], rtol=1e-7)
    yield Result("the same, k None", seconds, peer_time, "dense", 2)

    x, model = make_mix(5000, 40), kpca.KernelPCA(300, kernel="rbf")
    peer = decomposition.KernelPCA(300, kernel="rbf", eigen_solver="arpack", random_state=0)
    seconds, peer_time = _time_fit(model, x), _time_fit(peer, x)
    np.testing.assert_allclose(model.eigenvalues_, peer.eigenvalues_, rtol=1e-8)
    yield Result("KernelPCA, mix(5,000, 40), k 300", seconds, peer_time, "arpack", 3)


def _write_labelled_table(directory: str, row_count: int) -> tuple[Path, Array, Array]:
    """Write 20 normal columns, and a noisy class that depends on three of them."""
    rng = np.random.default_rng(SEED)
    x = rng.normal(size=(row_count, 20))
    y = (x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(0, 0.5, row_count) > 0).astype(int)
    path = Path(directory, "table.csv")
    pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv(path, index=False)
    return path, x, y


def _time_command(*arguments: Any) -> float:
    command = [COMMAND, *map(str, arguments), "--label", "label"]
    return measure_best_time(lambda: subprocess.run(command, check=True, capture_output=True))[0]


@register_case(TABLE)
def measure_folds() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        path, x, y = _write_labelled_table(directory, 6000)
        reducer = decomposition.KernelPCA(64, kernel="rbf", gamma=1 / 40, eigen_solver="arpack")
        peer = make_pipeline(StandardScaler(), reducer, LogisticRegression())
        peer_time = measure_best_time(partial(cross_val_score, peer, x, y))[0]
        name = "`kpca classify`, 6,000 x 20"
        yield Result(name, _time_command("classify", path), peer_time, "five folds, k 64", 2)

        path, x, _ = _write_labelled_table(directory, 30_000)
        fit_time = _time_fit(kpca.KernelPCA(10, kernel="rbf", gamma="median"), x)
        for command, *paths in ("classify", path), ("monitor", path, path), ("tune", path):
            seconds = _time_command(command, *paths)
            yield Result(
                f"`kpca {command}`, 30,000 x 20",
                seconds,
                note=f"{seconds / fit_time:.0f} times one fit of 10 components",
                is_within_bounds=seconds < MAX_FIT_COUNT * fit_time,
            )


@register_case(TABLE)
def measure_storage_types() -> Iterator[Result]:
    compare = versus.compare_fit_transform
    counts = sparse.csr_array(make_counts(60_000, 2000))
    name = f"PCA, sparse float32 counts, 60,000 x 2,000, {counts.nnz / 1.2e8:.0%} filled, k 50"
    yield compare(name, "PCA", counts, ["arpack"], 3, n_components=50)
    pixels = (128 + 60 * make_mix(60_000, 784)).clip(0, 255).astype(np.uint8)
    yield compare("PCA, uint8, 60,000 x 784, k 50", "PCA", pixels, ["auto"], 2, n_components=50)
    embeddings = make_mix(200_000, 768).astype(np.float32)
    name = "PCA, float32, 200,000 x 768, k 128"
    yield compare(name, "PCA", embeddings, ["auto"], 1.5, n_components=128)


@register_case(TABLE)
def measure_narrow_kernel() -> Iterator[Result]:
    x = make_swiss_roll(50_000, noise=0.1, random_state=SEED)[0]
    narrow, wide = (kpca.KernelPCA(4, kernel="rbf", gamma=gamma) for gamma in (1, 0.02))
    seconds, wide_time = _time_fit(narrow, x), _time_fit(wide, x, 3)
    note = f"{narrow.fit_report_.passes} passes; gamma 0.02 uses {wide.fit_report_.solver}"
    name = "KernelPCA, swiss roll, 50,000 rows, k 4, gamma 1"
    yield Result(name, seconds, wide_time, "kpca, gamma 0.02", 1, note)


def _count_sent_bytes(client: Client) -> int:
    """Return the bytes of task results that the workers have sent."""
    counts = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return int(sum(counts.values()))


@register_case(TABLE)
def measure_dask() -> Iterator[Result]:
    x, model = make_mix(40_000, 64), kpca.KernelPCA(10, kernel="rbf")
    expected = model.fit(x).eigenvalues_
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        collection = da.from_array(x, (10_000, -1)).persist()
        model.fit(collection[:2000])
        start_bytes = _count_sent_bytes(client)
        model.fit(collection)
        pass_bytes = (_count_sent_bytes(client) - start_bytes) / model.fit_report_.passes
        # The two sides alternate, so that other load affects them equally.
        rounds = [[_time_fit(model, rows, 0) for rows in (x, collection)] for _ in range(3)]
    local_time, seconds = np.min(rounds, axis=0)
    error = np.abs(model.eigenvalues_ / expected - 1).max()
    note = f"eigenvalues differ by {error:.0e}"
    note += f"; the workers send {format_megabytes(pass_bytes)} in a pass"
    name = "KernelPCA, mix(40,000, 64), k 10, on two Dask workers"
    yield Result(name, seconds, local_time, "kpca, two threads", 1 / 1.5, note, error <= 1e-8)
