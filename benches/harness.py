"""Timing, memory measurement and the result table that every benchmark case shares.

A case is a generator of `Result`s under `@register_case("Table title")`, in a module of `cases/`.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Array = NDArray[Any]

COMMAND = os.environ.get("KPCA_COMMAND", "kpca")
WINE = Path(__file__).resolve().parents[1] / "data" / "wine.csv"

# BLAS and OpenMP threads busy-wait after a call, which would slow the next timed call.
SETTLE_SECONDS = 0.2

# The number of rounds in `measure_interleaved`.
ROUND_COUNT = 6

_GEMM_RATES: list[float] = []


@dataclass
class Result:
    """One row of a table. Times are in seconds; `target` is the minimum speedup over the peer.

    `target` is None if the peer solves a smaller problem.
    """

    name: str
    kpca_time: float
    peer_time: float | None = None
    peer_name: str = ""
    target: float | None = 1.0
    note: str = ""
    # Whether the case's other requirements hold, such as a bound on memory or error.
    is_within_bounds: bool = True

    @property
    def meets_target(self) -> bool:
        if self.peer_time is None or self.target is None:
            return self.is_within_bounds
        return self.is_within_bounds and self.peer_time >= self.target * self.kpca_time


Case = Callable[[], Iterator[Result]]
CASES: list[tuple[str, Case]] = []


def register_case(table: str) -> Callable[[Case], Case]:
    """Register a case under a table's title."""

    def register(function: Case) -> Case:
        CASES.append((table, function))
        return function

    return register


def measure_best_time(
    call: Callable[[], T], seconds: float = 1.5, settle_seconds: float = SETTLE_SECONDS
) -> tuple[float, T]:
    """Repeat `call` for `seconds`, at least once. Return the minimum time and the last result."""
    time.sleep(settle_seconds)
    deadline, best = time.perf_counter() + seconds, float("inf")
    while True:
        start = time.perf_counter()
        result = call()
        end = time.perf_counter()
        best = min(best, end - start)
        if end >= deadline:
            return best, result
        del result


def measure_interleaved(*calls: Callable[[], T], seconds: float = 3.0) -> list[tuple[float, T]]:
    """Apply `measure_best_time` to the calls alternately, so that other load affects all."""
    earlier = [
        [measure_best_time(call, seconds / ROUND_COUNT)[0] for call in calls]
        for _ in range(ROUND_COUNT - 1)
    ]
    last = [measure_best_time(call, seconds / ROUND_COUNT) for call in calls]
    best = np.min(earlier, axis=0)
    return [(min(float(old), new), result) for old, (new, result) in zip(best, last, strict=True)]


def measure_gemm_rate() -> float:
    """Return the FLOP/s of NumPy's product of large matrices, which is near the machine's peak.

    Each call measures again and returns the maximum so far, since other load can only lower it.
    """
    a, b = np.random.default_rng(0).random((2, 2500, 2500))
    _GEMM_RATES.append(2 * 2500**3 / measure_best_time(lambda: a @ b, seconds=1)[0])
    return max(_GEMM_RATES)


def run_in_new_process(function: Callable[[Array], T], x: Array) -> tuple[float, int, T]:
    """Run `function(x)` in a new process. Return its time, peak resident bytes and result."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "x.npy")
        np.save(path, x)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_measure_call, function, path).result()


def _measure_call(function: Callable[[Array], T], path: Path) -> tuple[float, int, T]:
    x = np.load(path)
    start = time.perf_counter()
    result = function(x)
    return time.perf_counter() - start, _read_peak_memory(), result


def _read_peak_memory() -> int:
    if sys.platform == "linux":
        # getrusage would include the peak of the process that started this one.
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def format_duration(seconds: float) -> str:
    """Format `seconds` to three significant digits, with no exponent."""
    # Rounding comes before the choice of unit, so that 999.6 ms is 1 s.
    seconds = float(f"{seconds:.3g}")
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:g} {unit}"
    return f"{seconds * 1e6:g} µs"


def format_megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"


def format_table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def format_cells(result: Result) -> list[str]:
    peer_cells = ["", ""]
    if result.peer_time is not None:
        ratio = result.peer_time / result.kpca_time
        peer = f"{format_duration(result.peer_time)} {result.peer_name}".strip()
        peer_cells = [peer, f"{ratio:.{0 if ratio >= 20 else 1}f}x"]
    return [result.name, format_duration(result.kpca_time), *peer_cells, result.note]


def format_table(results: Iterable[Result]) -> str:
    """Return a Markdown table of `results`, without the columns that are empty."""
    rows = [["Case", "kpca", "Peer", "Ratio", "Notes"], *map(format_cells, results)]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines = [format_table_row(cells) for cells in zip(*columns, strict=True)]
    return "\n".join([*lines[:1], "|---" * len(columns) + "|", *lines[1:]])
