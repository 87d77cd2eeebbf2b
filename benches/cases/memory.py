"""Peak resident memory against the budget, for each command and for Python.

A command that is refused is run again with the budget that its error names.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from harness import COMMAND, WINE, Result, format_megabytes, register_case
from workloads import make_mix

TABLE = "Memory against the budget"
MEGABYTE = 10**6
PYTHON_BUDGET = 50 * MEGABYTE

# A child's peak memory starts at its parent's, so the parent is a process that imports nothing
# large. Its first argument is the limit of the address space in bytes, or -1.
COMMAND_SCRIPT = """
import os, resource, sys, time
start = time.perf_counter()
if (pid := os.fork()) == 0:
    if int(sys.argv[1]) > 0:
        resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]),) * 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.execvp(sys.argv[2], sys.argv[2:])
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""

# Linux resets a process's peak on request, so loading the input is not counted.
PYTHON_SCRIPT = """
import sys, time
from pathlib import Path
import numpy as np, scipy.sparse
from kpca import PCA, ComponentClassifier, NoveltyDetector

def read_status(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

path, statement, budget = sys.argv[1], sys.argv[2], int(sys.argv[3])
x = scipy.sparse.load_npz(path) if path.endswith(".npz") else np.load(path)
y = np.arange(x.shape[0]) % 2
Path("/proc/self/clear_refs").write_text("5")
before, start = read_status("VmRSS:"), time.perf_counter()
try:
    exec(statement)
except MemoryError as error:
    print(error, file=sys.stderr)
print(time.perf_counter() - start, read_status("VmHWM:") - before)
"""


def _run_command(directory: str, arguments: str, address_limit: int) -> tuple[float, float, str]:
    """The time, the peak memory, and the error message if the command failed."""
    launcher = [sys.executable, "-S", "-c", COMMAND_SCRIPT, str(address_limit)]
    command = [*launcher, COMMAND, "-q", *arguments.split()]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    seconds, peak = map(float, process.stdout.split())
    return seconds, peak, (process.stderr or "killed") if process.returncode else ""


def _measure_command(
    directory: str, arguments: str, budget_megabytes: int, address_limit: int = -1
) -> Result:
    Path(directory, "wine.csv").write_bytes(WINE.read_bytes())
    _, program_bytes, _ = _run_command(directory, "fit wine.csv", -1)
    notes, is_within_bounds = [], True
    for _ in range(2):
        line = f"{arguments} --max-memory {budget_megabytes}MB"
        seconds, peak, error = _run_command(directory, line, address_limit)
        is_within_bounds &= peak - program_bytes <= budget_megabytes * MEGABYTE
        outcome = "refused" if error else "ran"
        notes.append(f"{outcome} with {budget_megabytes:,} MB, peak {format_megabytes(peak)}")
        if not (advice := re.search(r"use --max-memory (\d+)MB", error)):
            break
        budget_megabytes = int(advice[1])
    note = "; ".join([*notes, f"the program takes {format_megabytes(program_bytes)}"])
    return Result(
        f"`{arguments}`", seconds, note=note, is_within_bounds=is_within_bounds and not error
    )


def _create_table(row_count: int, column_count: int) -> pl.DataFrame:
    values = make_mix(row_count, column_count)
    labels = np.where(values[:, 0] > np.median(values[:, 0]), "high", "low")
    return pl.DataFrame(values).with_columns(label=labels)


def _write_text_table(
    path: Path, row_count: int, get_note: Callable[[int], str], use_dictionary: bool
) -> None:
    notes = pa.array(map(get_note, range(row_count)), pa.string())
    table = _create_table(row_count, 3).to_arrow().append_column("note", notes)
    pq.write_table(table, path, compression="zstd", use_dictionary=use_dictionary)


@register_case(TABLE)
def measure_command_budgets() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        long_table = _create_table(300_000, 30)
        long_table.write_csv(Path(directory, "long.csv"), float_precision=4)
        long_table.write_parquet(Path(directory, "long.parquet"))
        long_table[:5000].write_csv(Path(directory, "short.csv"), float_precision=4)
        for arguments, budget_megabytes in [
            ("fit long.csv --kernel linear -k 10 --model pca.kpca", 20),
            ("fit long.parquet --landmarks 200 -o s.parquet", 20),
            ("fit short.csv --label label --model kernel.kpca --plot p.png", 20),
            ("fit short.csv --label label --report r.html", 20),
            ("transform pca.kpca long.parquet -o s.parquet", 20),
            ("denoise pca.kpca long.csv -o s.parquet", 20),
            ("denoise kernel.kpca short.csv", 20),
            ("monitor short.csv long.csv -k 10 --report r.html", 20),
            ("monitor long.csv long.csv --kernel linear -k 10", 50),
            ("tune short.csv --label label --kernel rbf --gamma median -k 2,5", 20),
            ("classify short.csv --label label -k 10 --model classifier.kpca", 20),
            ("classify long.csv --label label --kernel linear -k 10", 50),
            ("predict classifier.kpca long.csv", 20),
            ("sample swiss-roll -n 2000000 -o s.parquet", 20),
        ]:
            yield _measure_command(directory, arguments, budget_megabytes)


@register_case(TABLE)
def measure_long_text() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        notes = [f"n{row}".ljust(2000, "x") for row in range(200_000)]
        table = _create_table(len(notes), 3).with_columns(note=pl.Series(notes))
        table.write_csv(Path(directory, "text.csv"))
        yield _measure_command(directory, "fit text.csv --kernel linear -o s.parquet", 50)
        for name, use_dictionary in ("dictionary", True), ("plain", False):
            path = Path(directory, f"{name}.parquet")
            _write_text_table(path, 60_000, lambda row: "abc"[row % 3] * 20_000, use_dictionary)
            arguments = f"fit {path.name} --kernel linear"
            yield _measure_command(directory, arguments, 200, address_limit=2 * 10**9)


@register_case(TABLE)
def measure_wide_table() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory, "wide.npy"), make_mix(400, 50_000))
        for arguments, budget_megabytes in [
            ("fit wide.npy --kernel linear", 100),
            ("fit wide.npy --kernel linear -k 20 --model wide.kpca", 250),
            ("fit wide.npy --report r.html", 400),
            ("denoise wide.kpca wide.npy -o s.npy", 10),
            ("inspect wide.kpca --json", 10),
        ]:
            yield _measure_command(directory, arguments, budget_megabytes)


@register_case(TABLE)
def measure_workbook() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as directory:
        _create_table(100_000, 20).write_csv(Path(directory, "t.csv"))
        yield _measure_command(directory, "fit t.csv --kernel linear -k 20 -o s.xlsx", 50)
        yield _measure_command(directory, "fit s.xlsx --kernel linear", 50)


def _measure_python(name: str, path: Path, statement: str) -> Result:
    command = [sys.executable, "-c", PYTHON_SCRIPT, str(path), statement, str(PYTHON_BUDGET)]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds, added_bytes = map(float, process.stdout.split())
    outcome = "refused" if "working memory" in process.stderr else "ran"
    budget, added = format_megabytes(PYTHON_BUDGET), format_megabytes(added_bytes)
    note = f"{outcome} with {budget}, {added} above the input"
    return Result(name, seconds, note=note, is_within_bounds=added_bytes <= PYTHON_BUDGET)


@register_case(TABLE)
def measure_python_budgets() -> Iterator[Result]:
    if sys.platform != "linux":
        return
    with tempfile.TemporaryDirectory() as directory:
        sparse_path, dense_path = Path(directory, "x.npz"), Path(directory, "x.npy")
        rng, shape, value_count = np.random.default_rng(0), (1000, 2_000_000), 200_000
        indices = tuple(rng.integers(length, size=value_count) for length in shape)
        matrix = scipy.sparse.csr_array((rng.random(value_count), indices), shape)
        scipy.sparse.save_npz(sparse_path, matrix)
        np.save(dense_path, make_mix(300_000, 50))
        pca = "PCA(10, max_memory=budget)"
        yield _measure_python(
            "Python, PCA(10) on CSR 1,000 x 2,000,000", sparse_path, f"{pca}.fit(x)"
        )
        for name, statement in [
            ("a detector", f"NoveltyDetector({pca}).fit(x)"),
            ("cross_validate", f"ComponentClassifier({pca}).cross_validate(x, y)"),
        ]:
            yield _measure_python(f"Python, {name} with PCA on 300,000 x 50", dense_path, statement)
