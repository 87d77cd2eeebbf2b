"""Times this build against another one, in two worker processes that alternate on each case."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import WINE, Array, format_duration, format_table_row, measure_best_time
from scipy import sparse
from workloads import SEED, make_circles, make_mix

import kpca

ROUND_COUNT = 5
# Each worker repeats the call for this long in each round, and makes at least one call.
ROUND_SECONDS = 0.2
# Above this ratio of this build's time to the baseline's, the exit status is 1.
MAX_RATIO = 1.05

Call = Callable[[], object]


def prepare_fit(model: Any, x: Array) -> Call:
    return partial(model.fit_transform, x)


def prepare_rbf_fit(x: Array, component_count: int, **parameters: Any) -> Call:
    return prepare_fit(kpca.KernelPCA(component_count, kernel="rbf", **parameters), x)


def prepare_method(model: Any, method: str, shape: tuple[int, int], new_row_count: int) -> Call:
    """Fit `model` on a table of `shape`, and return a call of `method` on new rows."""
    x, new_rows = np.split(make_mix(shape[0] + new_row_count, shape[1]), [shape[0]])
    return partial(getattr(model.fit(x), method), new_rows)


def prepare_classifier(model: Any, method: str, row_count: int) -> Call:
    x = make_mix(row_count, 20)
    noise = np.random.default_rng(SEED).gumbel(size=(row_count, 3))
    return partial(getattr(model, method), x, (x[:, :3] + noise).argmax(axis=1))


def prepare_save() -> Call:
    return partial(create_rbf(10).fit(make_mix(5000, 100)).save, "model.kpca")


def prepare_load() -> Call:
    prepare_save()()
    return partial(kpca.load, "model.kpca")


def prepare_command(table: str, flags: str) -> Call:
    """Return a run of `kpca fit` on `table`, which is generated unless it is the wine table."""
    if table == "mix.csv":
        pl.DataFrame(make_mix(200_000, 50)).write_csv(table)
    elif table == "mix.parquet":
        pl.DataFrame(make_mix(500_000, 20)).write_parquet(table)
    # The command line of this worker ends with that of its build's command.
    arguments = [*sys.argv[1:], "fit", table, "-qo", f"scores{Path(table).suffix}", *flags.split()]
    return partial(subprocess.run, arguments, check=True)


def create_rbf(component_count: int) -> Any:
    return kpca.KernelPCA(component_count, kernel="rbf")


# Each function does the untimed setup of a case, and returns the call to time.
CASES: dict[str, Callable[[], Call]] = {
    "kernel_circles_500": lambda: prepare_rbf_fit(make_circles(500), 2, gamma=2),
    "kernel_circles_10000": lambda: prepare_rbf_fit(make_circles(10_000), 2, gamma=2),
    "kernel_circles_1M": lambda: prepare_rbf_fit(make_circles(1_000_000), 2, gamma=2),
    "kernel_dense_100x8": lambda: prepare_rbf_fit(make_mix(100, 8), 2),
    "kernel_dense_1000x64_k256": lambda: prepare_rbf_fit(make_mix(1000, 64), 256),
    "kernel_2000x64_k10": lambda: prepare_rbf_fit(make_mix(2000, 64), 10),
    "kernel_10000x64_k10": lambda: prepare_rbf_fit(make_mix(10_000, 64), 10),
    "kernel_10000x64_float32": lambda: prepare_rbf_fit(make_mix(10_000, 64).astype("f4"), 10),
    "kernel_10000x64_k50": lambda: prepare_rbf_fit(make_mix(10_000, 64), 50),
    "kernel_10000x784_k20": lambda: prepare_rbf_fit(make_mix(10_000, 784), 20),
    "transform_kernel": lambda: prepare_method(create_rbf(10), "transform", (10_000, 64), 10_000),
    "transform_one_row": lambda: prepare_method(create_rbf(10), "transform", (10_000, 64), 1),
    "transform_pca": lambda: prepare_method(kpca.PCA(12), "transform", (2000, 60), 200_000),
    "denoise": lambda: prepare_method(create_rbf(40), "denoise", (5000, 30), 2000),
    "landmarks_50": lambda: prepare_rbf_fit(make_mix(20_000, 64), 10, n_landmarks=50),
    "landmarks_200": lambda: prepare_rbf_fit(make_mix(20_000, 64), 10, n_landmarks=200),
    "landmarks_1000": lambda: prepare_rbf_fit(make_mix(20_000, 64), 10, n_landmarks=1000),
    "pca_178x13": lambda: prepare_fit(kpca.PCA(2), make_mix(178, 13)),
    "pca_1Mx50": lambda: prepare_fit(kpca.PCA(10), make_mix(1_000_000, 50)),
    "pca_60000x784": lambda: prepare_fit(kpca.PCA(50), make_mix(60_000, 784)),
    "pca_500x20000": lambda: prepare_fit(kpca.PCA(10), make_mix(500, 20_000)),
    "pca_10000x5000": lambda: prepare_fit(kpca.PCA(20), make_mix(10_000, 5000)),
    "pca_sparse": lambda: prepare_fit(
        kpca.PCA(10), sparse.random_array((20_000, 5000), density=0.005, format="csr", rng=SEED)
    ),
    "pca_incremental": lambda: partial(kpca.IncrementalPCA(10).fit, make_mix(100_000, 100)),
    "file_save": prepare_save,
    "file_load": prepare_load,
    "detector_fit": lambda: partial(kpca.NoveltyDetector(create_rbf(50)).fit, make_mix(2000, 30)),
    "detector_default_fit": lambda: partial(kpca.NoveltyDetector().fit, make_mix(2000, 30)),
    "detector_statistics": lambda: prepare_method(
        kpca.NoveltyDetector(create_rbf(50)), "statistics", (2000, 30), 10_000
    ),
    "classifier_logistic": lambda: prepare_classifier(kpca.LogisticRegression(), "fit", 200_000),
    "classifier_perceptron": lambda: prepare_classifier(
        kpca.Perceptron(max_iter=5, tol=None), "fit", 200_000
    ),
    "classifier_cross_validate": lambda: prepare_classifier(
        kpca.ComponentClassifier(create_rbf(10)), "cross_validate", 2000
    ),
    "command_wine": lambda: prepare_command(str(WINE), "--standardize --label cultivar"),
    "command_csv": lambda: prepare_command("mix.csv", "--kernel linear -k 10"),
    "command_parquet": lambda: prepare_command("mix.parquet", "--kernel linear"),
    "command_landmarks": lambda: prepare_command("mix.parquet", "--landmarks 200"),
}


def serve_requests() -> None:
    """Answer each line of standard input: a case name prepares it, and an empty line times it."""
    print(json.dumps(str(Path(kpca.__file__).parent)), flush=True)
    for line in sys.stdin:
        seconds = None
        if name := line.strip():
            call = CASES[name]()
        else:
            seconds, _ = measure_best_time(call, ROUND_SECONDS, settle_seconds=0.02)
        print(json.dumps(seconds), flush=True)


class Worker:
    """A process that runs `serve_requests` on one build, in a temporary directory."""

    def __init__(self, stack: ExitStack, command: Sequence[str], python_paths: list[Path]) -> None:
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        python_path = os.pathsep.join(map(os.path.abspath, [*python_paths, *inherited]))
        process = subprocess.Popen(
            [sys.executable, Path(__file__).resolve(), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=stack.enter_context(tempfile.TemporaryDirectory()),
            env=os.environ | {"PYTHONPATH": python_path},
            text=True,
        )
        self._process = stack.enter_context(process)

    def send_request(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def read_reply(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"a worker exited with status {self._process.wait()}")
        return json.loads(line)


def time_case(name: str, workers: list[Worker]) -> list[float]:
    """Return each worker's best time. The order is reversed in every other round."""
    for worker in workers:
        worker.send_request(name)
    for worker in workers:
        worker.read_reply()
    times: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for round_index in range(ROUND_COUNT):
        for worker in reversed(workers) if round_index % 2 else workers:
            worker.send_request("")
            times[worker].append(worker.read_reply())
    return [min(times[worker]) for worker in workers]


def compare_builds(names: list[str], directory: Path, commands: Sequence[str] | None) -> int:
    """Print the times of the cases `names`, and return the exit status.

    `directory` holds the baseline's package. `commands` is this build's executable and the
    baseline's; with None, each worker runs `python -m kpca`.
    """
    module_command = [sys.executable, "-m", "kpca"]
    actual, baseline = [[path] for path in commands] if commands else [module_command] * 2
    slower_names = []
    with ExitStack() as stack:
        workers = [Worker(stack, actual, []), Worker(stack, baseline, [directory])]
        print(f"This build: {workers[0].read_reply()}, `{' '.join(actual)}`")
        print(f"Baseline: {workers[1].read_reply()}, `{' '.join(baseline)}`")
        print("\n| Case | This build | Baseline | Time ratio |\n|---|---|---|---|")
        for name in names:
            times = time_case(name, workers)
            ratio = times[0] / times[1]
            cells = [name, *map(format_duration, times), f"{ratio:.3f}"]
            print(format_table_row(cells), flush=True)
            if ratio > MAX_RATIO:
                slower_names.append(name)
    if slower_names:
        print(f"\nTime ratio above {MAX_RATIO}: {' '.join(slower_names)}", file=sys.stderr)
    return 1 if slower_names else 0


if __name__ == "__main__":
    serve_requests()
