"""Time kpca on a CUDA GPU against PyTorch and CuPy, and print a Markdown table.

The input is on the device for both sides, and every result is checked. A case's peer is the fastest
one whose result is correct. Each contender's figures go to standard error. A failed case or a
missed target makes the exit status 1.
"""

import argparse
import gc
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gpu_peers as peers
import torch
from harness import Result, format_cells, format_duration, format_table_row
from torch import Tensor

import kpca

DEVICE = "cuda"

# The largest residual of an eigenpair, relative to its eigenvalue, for both sides.
TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-4}

# Each side chooses its own landmarks, so their eigenvalues differ by the approximation error.
LANDMARK_TOLERANCE = 1e-2

# A residual is computed from this many kernel entries at most: a sample of the rows, if necessary.
MAX_CHECKED_ENTRY_COUNT = 10**10

# After the warm-up, a call is repeated up to this count, or until this time has passed.
MAX_REPEAT_COUNT = 5
REPEAT_SECONDS = 1.0

# The rows of the warm-up for a case that runs once: enough to select the same solver.
WARM_UP_ROW_COUNT = 100_000

Call = Callable[[], Tensor]
#: Returns the relative error of a result.
Check = Callable[[Tensor], float]


@dataclass(frozen=True)
class Table:
    """The shape and dtype of `workloads.make_mix`, generated on the device."""

    row_count: int
    column_count: int
    dtype: torch.dtype = torch.float64

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"mix({self.row_count:,}, {self.column_count}), {dtype}"

    def generate(self, multiple: int = 1) -> Tensor:
        """Return `multiple` times the rows, drawn from PyTorch's global generator."""
        row_count = multiple * self.row_count
        draw = partial(torch.randn, dtype=self.dtype, device=DEVICE)
        latent = draw(row_count, 12)
        latent += 2 * draw(10, 12)[torch.randint(10, (row_count,), device=DEVICE)]
        x = (latent @ draw(12, self.column_count)).div_(4).tanh_()
        x.add_(draw(row_count, self.column_count), alpha=0.2)
        return x.sub_(x.mean(0)).div_(x.std(0, correction=0))


def release_cached_memory() -> None:
    """Return the cached device memory of PyTorch and CuPy to the driver."""
    gc.collect()
    torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


def measure_once(call: Call) -> tuple[float, Tensor]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = call()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def measure_warm(call: Call) -> tuple[float, Tensor]:
    """Return the minimum time of `call` after a warm-up, and its last result."""
    release_cached_memory()
    call()
    times: list[float] = []
    while len(times) < MAX_REPEAT_COUNT and sum(times) < REPEAT_SECONDS:
        # Freeing the previous result lets the allocator reuse its block.
        result = None
        seconds, result = measure_once(call)
        times.append(seconds)
    return min(times), result


def measure_peers(calls: dict[str, Call], check: Check, tolerance: float) -> dict[str, float]:
    """Return the time of each peer that runs and whose error is within `tolerance`."""
    times = {}
    for name, call in calls.items():
        try:
            seconds, result = measure_warm(call)
            release_cached_memory()
            error = check(result)
        except Exception as exception:
            print_detail(f"{name} failed: {type(exception).__name__}: {str(exception)[:200]}")
            continue
        print_detail(f"{name}: {format_duration(seconds)}, error {error:.1e}")
        if error <= tolerance:
            times[name] = seconds
    return times


def print_detail(text: str) -> None:
    print(f"    {text}", file=sys.stderr, flush=True)


def compute_eigenvalues(scores: Tensor) -> Tensor:
    return torch.linalg.vector_norm(scores, dim=0, dtype=torch.float64).square_()


def compute_eigenvalue_error(expected: Tensor, scores: Tensor) -> float:
    return float((compute_eigenvalues(scores) / expected - 1).abs().max())


def compute_column_error(expected: Tensor, scores: Tensor) -> float:
    """Return the largest relative distance between matching columns, up to their signs."""
    difference = scores * (scores * expected).sum(0).sign() - expected
    return float((compute_eigenvalues(difference) / compute_eigenvalues(expected)).max().sqrt())


def compute_residual(x: Tensor, scores: Tensor) -> float:
    """Return the largest relative residual of the eigenpairs that `scores` imply, in float64."""
    x, values = x.double(), compute_eigenvalues(scores)
    vectors = scores.double() / values.sqrt()
    # The rows are in random order, so the first ones are a sample.
    row_count = min(len(x), MAX_CHECKED_ENTRY_COUNT // len(x))
    residuals = peers.multiply_in_chunks(x[:row_count], x, vectors - vectors.mean(0))
    residuals -= vectors[:row_count] * values
    residuals -= residuals.mean(0)
    return float(((compute_eigenvalues(residuals) * len(x) / row_count).sqrt() / values).max())


def describe_fit(model: kpca.KernelPCA | kpca.PCA) -> str:
    report = model.fit_report_
    return f"{report.solver}, {report.passes} passes, {report.precision}, on {report.device}"


def create_result(
    name: str, seconds: float, times: dict[str, float], target: float, note: str, is_valid: bool
) -> Result:
    """Return the comparison with the fastest of `times`. Having no peer is a failure."""
    if not times:
        note = f"{note}; every peer failed or gave another result"
        return Result(name, seconds, note=note, is_within_bounds=False)
    fastest = min(times, key=times.__getitem__)
    return Result(name, seconds, times[fastest], fastest, target, note, is_valid)


def compare_exact(table: Table, k: int, target: float, max_seconds: float = float("inf")) -> Result:
    x, model, tolerance = table.generate(), kpca.KernelPCA(k, kernel="rbf"), TOLERANCES[table.dtype]
    seconds, scores = measure_warm(partial(model.fit_transform, x))
    values, residual = compute_eigenvalues(scores), compute_residual(x, scores)
    note = f"{describe_fit(model)}; residual {residual:.1e}"
    print_detail(f"kpca: {format_duration(seconds)}, {note}")

    def check(scores: Tensor) -> float:
        return max(compute_residual(x, scores), compute_eigenvalue_error(values, scores))

    def create_krylov_calls(name: str, fit: Callable[..., Tensor]) -> dict[str, Call]:
        sizes = [size for size in (16, 32, 64) if size > k]
        return {f"{name}, block {size}": partial(fit, x, k, size, tolerance) for size in sizes}

    # The tolerance of `eigsh` is absolute, so it is given the smallest eigenvalue in advance.
    eigsh = partial(peers.fit_stored_eigsh, x, k, tolerance * float(values[-1]))
    stored = {**create_krylov_calls("stored K", peers.fit_stored_krylov), "stored K, eigsh": eigsh}
    times = measure_peers(stored, check, tolerance) or measure_peers(
        create_krylov_calls("chunked K", peers.fit_chunked_krylov), check, tolerance
    )
    is_valid = residual <= tolerance and seconds <= max_seconds
    return create_result(f"{table}, k {k}", seconds, times, target, note, is_valid)


def measure_exact_once(table: Table, k: int, max_seconds: float) -> Result:
    x, model = table.generate(), kpca.KernelPCA(k, kernel="rbf")
    model.fit(x[:WARM_UP_ROW_COUNT])
    release_cached_memory()
    seconds, scores = measure_once(partial(model.fit_transform, x))
    residual = compute_residual(x, scores)
    note = f"{describe_fit(model)}; residual {residual:.1e}"
    is_valid = model.fit_report_.exact and residual <= TOLERANCES[table.dtype]
    is_valid = is_valid and seconds <= max_seconds
    return Result(f"{table}, k {k}", seconds, note=note, is_within_bounds=is_valid)


def compare_transform(table: Table, k: int, target: float) -> Result:
    training, x = table.generate(multiple=2).chunk(2)
    model = kpca.KernelPCA(k, kernel="rbf")
    training_scores = model.fit_transform(training)
    seconds, scores = measure_warm(partial(model.transform, x))
    dual = training_scores / compute_eigenvalues(training_scores)
    dual -= dual.mean(0)
    intercepts = peers.multiply_in_chunks(training, training, dual).mean(0)
    calls = {"chunked K": partial(peers.transform_in_chunks, x, training, dual, intercepts)}
    # The peer's coefficients come from the training scores, so they differ by the fit's residual.
    times = measure_peers(
        calls, partial(compute_column_error, scores), 10 * TOLERANCES[table.dtype]
    )
    name = f"transform of {table}, on as many rows, k {k}"
    return create_result(name, seconds, times, target, describe_fit(model), True)


def compare_landmarks(table: Table, k: int, landmark_count: int, target: float) -> Result:
    x, model = table.generate(), kpca.KernelPCA(k, kernel="rbf", n_landmarks=landmark_count)
    seconds, scores = measure_warm(partial(model.fit_transform, x))
    calls = {"chunked K": partial(peers.fit_landmarks, x, k, landmark_count)}
    check = partial(compute_eigenvalue_error, compute_eigenvalues(scores))
    times = measure_peers(calls, check, LANDMARK_TOLERANCE)
    note = f"{describe_fit(model)}; estimated error {model.fit_report_.error_estimate:.1e}"
    name = f"{table}, k {k}, {landmark_count:,} landmarks"
    return create_result(name, seconds, times, target, note, True)


def compare_pca(table: Table, k: int, target: float) -> Result:
    x, model = table.generate(), kpca.PCA(k)
    seconds, scores = measure_warm(partial(model.fit_transform, x))
    calls = {"covariance, eigh": partial(peers.fit_pca, x, k)}
    check = partial(compute_eigenvalue_error, compute_eigenvalues(scores))
    times = measure_peers(calls, check, TOLERANCES[table.dtype])
    name = f"PCA of {table}, k {k}"
    return create_result(name, seconds, times, target, describe_fit(model), True)


# The slowest case is last, so that a time limit loses no other.
CASES: dict[str, Callable[[], Result]] = {
    "small": partial(compare_exact, Table(30_000, 64), k=10, target=2),
    "wide": partial(compare_exact, Table(30_000, 784), k=20, target=1.5),
    "float32": partial(compare_exact, Table(100_000, 64, torch.float32), k=10, target=2),
    "float64": partial(compare_exact, Table(100_000, 64), k=10, target=4, max_seconds=0.5),
    "transform": partial(compare_transform, Table(100_000, 64), k=10, target=3),
    "pca": partial(compare_pca, Table(1_000_000, 768), k=50, target=1),
    "landmarks": partial(
        compare_landmarks, Table(10_000_000, 64), k=10, landmark_count=2000, target=2
    ),
    "million": partial(measure_exact_once, Table(1_000_000, 64), k=10, max_seconds=40),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the synthetic tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"no case is named {', '.join(sorted(unknown))}")
    # TF32 products have errors above the float32 tolerance.
    torch.set_float32_matmul_precision("highest")

    print(f"## {torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(format_table_row(["Case", "kpca", "Peer", "Ratio", "Notes"]))
    print("|---" * 5 + "|", flush=True)
    missed = []
    for name in arguments.cases or CASES:
        torch.manual_seed(arguments.seed)
        try:
            result = CASES[name]()
        except Exception:
            traceback.print_exc()
            missed.append(f"{name} (failed)")
            continue
        print(format_table_row(format_cells(result)), flush=True)
        if not result.meets_target:
            cause = f"ratio < {result.target}" if result.is_within_bounds else "out of bounds"
            missed.append(f"{name} ({cause})")
    if missed:
        print(f"Missed targets: {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
