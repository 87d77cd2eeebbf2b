"""The command on Parquet, directories, compressed files and sparse matrices from other programs."""

import bz2
import datetime as dt
import gzip
import lzma
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

X = np.random.default_rng(0).normal(size=(60, 5)) * [5, 3, 2, 1, 0.5]
FRAME = pd.DataFrame(X, columns=list("abcde"))
NAMES = [f"n{row}" for row in range(len(X))]
COUNTS = np.random.default_rng(1).poisson(np.linspace(0.05, 0.8, 30), size=(60, 30))

# Prints the peak resident bytes of a command, which would otherwise start at those of pytest.
PEAK_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    """Runs a command line in a temporary directory, and returns its standard error."""
    monkeypatch.chdir(tmp_path)

    def run_line(line, status=0, **options):
        process = subprocess.run([command, *shlex.split(line)], capture_output=True, **options)
        assert process.returncode == status, process.stderr
        return process.stderr.decode()

    return run_line


def assert_scores(run, arguments, x, tolerance=1e-9, **options):
    """Asserts that PCA of the table equals that of `x`. Returns the result and the summary."""
    summary = run(f"fit {arguments} --kernel linear -o s.parquet", **options)
    result = pd.read_parquet("s.parquet")
    expected = PCA(2, svd_solver="full").fit_transform(np.asarray(x, dtype=float))
    assert_allclose(result[["PC1", "PC2"]], expected, atol=tolerance)
    return result, summary


def measure_peak_bytes(command, line):
    if sys.platform != "linux":
        pytest.skip("ru_maxrss is in kilobytes on Linux only")
    arguments = [sys.executable, "-c", PEAK_SCRIPT, command, *shlex.split(line), "-q"]
    return int(subprocess.check_output(arguments))


def create_lists(x):
    return pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])


def write_spark_vectors(path, indices):
    fields = {"type": pa.int8(), "size": pa.int32()}
    fields |= {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    rows = [{"type": 1, "indices": indices, "values": row} for row in X.tolist()]
    pq.write_table(pa.table({"features": pa.array(rows, pa.struct(fields)), "a": X[:, 0]}), path)


LIST_WRITERS = {
    "pandas": lambda: FRAME[["a", "b"]].assign(v=list(X[:, 2:])).to_parquet("t.parquet"),
    "polars array": lambda: (
        pl.from_pandas(FRAME[["a", "b"]]).with_columns(v=X[:, 2:]).write_parquet("t.parquet")
    ),
    "polars list": lambda: (
        pl.from_pandas(FRAME).select("a", "b", v=pl.concat_list("c", "d", "e"))
    ).write_parquet("t.parquet"),
    "pyarrow, small pages": lambda: pq.write_table(
        pa.table({"a": X[:, 0], "b": X[:, 1], "v": create_lists(X[:, 2:])}),
        "t.parquet",
        row_group_size=25,
        data_page_size=50,
        write_batch_size=4,
        data_page_version="2.0",
        use_compliant_nested_type=False,
    ),
}


@pytest.mark.parametrize("writer", LIST_WRITERS)
def test_list_column_is_expanded(run, writer):
    LIST_WRITERS[writer]()
    _, summary = assert_scores(run, "t.parquet", X)
    assert "a, b, v_1, v_2, v_3" in summary
    assert_scores(run, "t.parquet --columns V", X[:, 2:])
    assert_scores(run, "t.parquet --exclude v", X[:, :2])
    result, _ = assert_scores(run, "t.parquet --columns v_3,a,v_1 --id v_2", X[:, [4, 0, 2]])
    assert result["v_2"].tolist() == X[:, 3].tolist()


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "u8", "?"])
def test_list_element_types(run, dtype):
    x = (np.abs(X) // 1).astype(dtype)
    pq.write_table(pa.table({"v": create_lists(x)}), "t.parquet")
    result, _ = assert_scores(run, "t.parquet", x, 1e-4)
    assert result["PC1"].dtype == ("f4" if dtype[0] == "f" else "f8")


@pytest.mark.parametrize("dtype", [pa.float32(), pa.float64(), pa.int32()], ids=str)
def test_null_lists_and_elements_are_missing_cells(run, dtype):
    rows = COUNTS.tolist()
    rows[0], rows[7], rows[9][2] = None, [], None
    pq.write_table(pa.table({"v": pa.array(rows, pa.list_(dtype))}), "t.parquet")
    assert "61 missing cells in 3 of 60 rows" in run("fit t.parquet", status=1)
    assert_scores(run, "t.parquet --missing drop", np.delete(COUNTS, [0, 7, 9], axis=0), 1e-4)


def test_list_of_another_length_is_located(run):
    rows = X.tolist()
    # The total length is unchanged.
    rows[41].append(rows[40].pop())
    tags = [[1] * (row % 4) for row in range(len(X))]
    pq.write_table(pa.table({"v": rows, "tags": tags, "a": X[:, 0], "b": X[:, 1]}), "t.parquet")
    message = run("fit t.parquet", status=1)
    assert 'row 41, column "v": the list has 4 values, where the others have 5' in message
    _, summary = assert_scores(
        run, "t.parquet " + re.search(r"--exclude \w+", message)[0], X[:, :2]
    )
    assert '"tags" was left out: its lists have from 1 to 3 values' in summary


def test_model_rejects_lists_of_another_length(run):
    for length in [3, 4, 5]:
        pq.write_table(pa.table({"v": create_lists(X[:, :length].copy())}), f"{length}.parquet")
    pd.DataFrame(X[:, :4]).rename(columns=lambda i: f"v_{i + 1}").to_csv("4.csv", index=False)
    for training in ["4.parquet --columns v_1,v_2", "4.csv", "4.parquet"]:
        run(f"pca {training} --model m")
        run("transform m 4.parquet")
        for paths in ["5.parquet", "4.parquet 5.parquet"]:
            message = run(f"transform m {paths}", status=1)
            assert 'column "v": the lists have 5 values, and the model was fitted on 4' in message
    assert "the lists have 3 values" in run("transform m 3.parquet", status=1)
    assert "--exclude" not in run("transform m 4.parquet 3.parquet", status=1)
    assert "the lists have 5 values" in run("monitor 4.parquet 5.parquet", status=1)
    run("transform m 5.parquet --columns 1-4 -o s.npy")
    assert_allclose(np.load("s.npy"), PCA(2).fit_transform(X[:, :4]), atol=1e-9)


def test_spark_vectors(run):
    write_spark_vectors("dense.parquet", None)
    assert_scores(run, "dense.parquet --exclude a", X)
    write_spark_vectors("sparse.parquet", [0, 2, 4, 6, 8])
    assert "sparse Spark vectors" in run("fit sparse.parquet -o s.csv")


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_streamed_lists_agree_with_memory(run, threads, version):
    x = np.tile(X, (100, 10)).astype("f4") + np.random.default_rng(2).random((6000, 50), "f4")
    options = {"data_page_size": 20_000, "dictionary_pagesize_limit": 20_000}
    table = pa.table({"id": np.arange(6000).astype(str), "v": create_lists(x)})
    pq.write_table(table, "t.parquet", data_page_version=version, **options)
    arguments = f"t.parquet --max-memory 2MB --threads {threads}"
    result, summary = assert_scores(run, arguments, x, 1e-4)
    assert "read in batches" in summary
    assert result["id"].tolist() == table["id"].to_pylist()


def test_list_directory_is_streamed_within_the_budget(run, command):
    Path("parts").mkdir()
    x = np.random.default_rng(3).random((20_000, 100), "f4")
    pl.DataFrame({"v": x}).write_parquet("parts/0.parquet", compression="uncompressed")
    for index in range(1, 8):
        shutil.copy("parts/0.parquet", f"parts/{index}.parquet")
    line = "--kernel linear -o s.npy --max-memory 16MB --threads 2"
    FRAME.to_parquet("small.parquet")
    program_bytes = measure_peak_bytes(command, f"fit small.parquet {line}")
    assert measure_peak_bytes(command, f"fit parts {line}") < program_bytes + 16e6
    assert np.load("s.npy").shape == (160_000, 2)


def test_float32_stays_float32(run):
    np.save("t.npy", X.astype("f4"))
    FRAME.astype("f4").to_parquet("t.parquet")
    FRAME.astype("f4").astype({"e": "f8"}).to_parquet("mixed.parquet")
    sp.save_npz("t.npz", sp.csr_array(X.astype("f4")))
    for file, dtype in {
        "t.npy": "f4",
        "t.npz": "f4",
        "t.parquet": "f4",
        "mixed.parquet": "f8",
    }.items():
        result, _ = assert_scores(run, f"{file} --model m", X, 1e-4)
        assert list(result.dtypes) == [dtype, dtype]
        for line in [f"transform m {file}", f"denoise m {file}", f"fit {file}"]:
            run(f"{line} -o s.npy")
            assert np.load("s.npy").dtype == dtype


@pytest.mark.parametrize("name", ["__index_level_0__", "__null_dask_index__"])
def test_index_of_a_rewritten_file_is_carried(run, name):
    FRAME.set_axis(pd.Index(np.arange(60) ** 2, name=name)).to_parquet("pandas.parquet")
    pl.read_parquet("pandas.parquet").write_parquet("t.parquet")
    result, _ = assert_scores(run, "t.parquet", X)
    assert result["id"].tolist() == list(np.arange(60) ** 2)
    pl.read_parquet("pandas.parquet").write_csv("t.csv")
    assert_scores(run, "t.csv", X)


def test_intervals_are_carried(run):
    intervals = pd.interval_range(0, 60)
    FRAME.assign(bin=intervals[::-1]).set_axis(intervals).to_parquet("t.parquet")
    result, _ = assert_scores(run, "t.parquet", X)
    assert result.filter(like=".").iloc[0].to_dict() == {
        "bin.left": 59,
        "bin.right": 60,
        "id.left": 0,
        "id.right": 1,
    }


@pytest.mark.parametrize(
    ("index", "name"),
    [(pd.RangeIndex(100, 160), "id"), (pd.RangeIndex(119, 0, -2, name="key"), "key")],
)
def test_range_index_is_carried(run, index, name):
    FRAME.set_axis(index).to_parquet("t.parquet")
    result, _ = assert_scores(run, "t.parquet", X)
    assert result[name].tolist() == list(index)
    assert_scores(run, f"t.parquet --columns a,{name}", np.c_[X[:, 0], index])


def test_default_and_outdated_range_indexes_are_not_carried(run):
    FRAME.to_parquet("default.parquet")
    pq.write_table(pa.table(FRAME.set_axis(pd.RangeIndex(5, 65)))[10:], "sliced.parquet")
    assert list(assert_scores(run, "default.parquet", X)[0]) == ["PC1", "PC2"]
    assert list(assert_scores(run, "sliced.parquet", X[10:])[0]) == ["PC1", "PC2"]


def test_pandas_types_are_carried(run):
    steps = np.arange(60) - 30
    times = pd.Timestamp("1970-01-01") + pd.to_timedelta(steps * 86_400_000_000_001)
    carried = pd.DataFrame(
        {
            "grade": pd.Categorical(steps % 3),
            "kind": pd.Categorical(["b", "a", None] * 20, ["b", "a"], ordered=True),
            "wait": pd.to_timedelta(steps * 1500, unit="ms"),
            "moment": times,
            "local": times.tz_localize("Asia/Tokyo"),
            "day": times.date,
        }
        | {
            f"period_{unit}": pd.period_range("1965-11-30", periods=60, freq=unit)
            for unit in ["Y", "Q", "M", "W", "D", "h"]
        }
    )
    pd.concat([carried, FRAME], axis=1).to_parquet("t.parquet")
    result, _ = assert_scores(run, "t.parquet", X)
    pd.testing.assert_frame_equal(
        result[list(carried)], pd.read_parquet("t.parquet")[list(carried)]
    )
    run("fit t.parquet --no-escape-formulas -o s.csv")
    first = pd.read_csv("s.csv", dtype=str).iloc[1]
    assert first[["wait", "period_Y", "period_Q", "period_M", "period_D"]].tolist() == [
        "-PT43.5S",
        "1966",
        "1966Q1",
        "1965-12",
        "1965-12-01",
    ]


@pytest.mark.parametrize(
    "options", [{}, {"store_schema": False}, {"use_deprecated_int96_timestamps": True}], ids=str
)
def test_arrow_types_are_carried(run, options):
    carried = {
        "int8": pa.array([-128, None, 7], pa.int8()),
        "uint32": pa.array([2**32 - 1, 0, None], pa.uint32()),
        "uint64": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "half": pa.array(np.array([0.1, -2, 6e4], "f2")),
        "single": pa.array([0.1, None, 3e38], pa.float32()),
        "double": pa.array([1.0, 2.0, 1e-300]),
        "flag": pa.array([True, False, None]),
        "money": pa.array([Decimal("-0.05"), None, Decimal("12.30")]),
        "wide": pa.array([Decimal(-(10**37)), Decimal(1), None]),
        "code": pa.array(["007", "1", None], pa.large_string()),
        "key": pa.array([uuid.UUID(int=7).bytes, None, uuid.UUID(int=2**127).bytes], pa.uuid()),
        "clock": pa.array([dt.time(8, 30, 0, 5), None, dt.time(0)]),
        "moment": pa.array([dt.datetime(1900, 1, 1, 1), None, dt.datetime(2024, 2, 29)]),
    }
    table = pa.table(carried | {"a": X[:3, 0], "b": X[:3, 1]})
    pq.write_table(table, "t.parquet", **options)
    assert_scores(run, "t.parquet --id " + ",".join(carried), X[:3, :2])
    actual, expected = (pq.read_table(f"{name}.parquet", columns=list(carried)) for name in "st")
    assert actual.equals(expected)


def test_polars_types_are_carried(run):
    carried = pl.DataFrame({"name": NAMES}).with_columns(
        category=pl.col("name").cast(pl.Categorical),
        level=pl.col("name").cast(pl.Enum(NAMES[::-1])),
        wait=pl.duration(seconds=pl.int_range(60)),
        moment=pl.datetime(2024, 7, 1, time_zone="Europe/Paris"),
    )
    carried.hstack(pl.from_pandas(FRAME)).write_parquet("t.parquet")
    run("fit t.parquet -o s.parquet")
    result = pl.read_parquet("s.parquet").drop("PC1", "PC2")
    assert result.schema == carried.schema
    assert result.equals(carried)


def test_booleans_are_analyzed_in_every_format(run):
    dummies = pd.get_dummies(pd.Series(COUNTS[:, -1].clip(0, 2)), prefix="count")
    table = pd.concat([FRAME[["e"]], dummies], axis=1)
    for name, frame in {"mixed": table, "only": dummies}.items():
        frame.to_csv(f"{name}.csv", index=False)
        frame.to_excel(f"{name}.xlsx", index=False)
        frame.to_parquet(f"{name}.parquet")
    np.save("only.npy", dummies.to_numpy())
    dummies.to_csv("only.txt", index=False, header=False)
    for file in [*Path().glob("mixed.*"), *Path().glob("only.*")]:
        _, summary = assert_scores(run, file, table if file.stem == "mixed" else dummies)
        assert "true and false were analyzed as 1 and 0" in summary
    result, _ = assert_scores(run, "mixed.csv --label count_0", table.drop(columns="count_0"))
    assert result["count_0"].tolist() == dummies["count_0"].astype(str).tolist()
    FRAME.astype(object).replace({X[9, 0]: True}).to_csv("stray.csv", index=False)
    assert 'row 11, column "a": "True" is not a number' in run("fit stray.csv", status=1)


def write_parts(write_part, extension):
    """Writes FRAME as twelve files whose columns are in different orders."""
    Path("parts").mkdir()
    paths = [f"parts/part-{index}.{extension}" for index in range(12)]
    for index, path in enumerate(paths):
        part = FRAME.assign(name=NAMES).iloc[5 * index : 5 * index + 5]
        write_part(part.iloc[:, np.roll(range(6), index)], path)
    return paths


@pytest.mark.parametrize("extension", ["parquet", "csv", "csv.gz"])
def test_directory_is_one_table_matched_by_name(run, extension):
    write_part = pd.DataFrame.to_parquet if extension == "parquet" else pd.DataFrame.to_csv
    paths = write_parts(write_part, extension)
    for name in ["_SUCCESS", ".part-0.crc", "_metadata", "_temporary/0/part-0.parquet"]:
        Path("parts", name).parent.mkdir(parents=True, exist_ok=True)
        Path("parts", name).write_bytes(b"crc\0")
    for arguments in ["parts", " ".join(paths)]:
        result, summary = assert_scores(run, f"{arguments} --model m", X)
        assert "12 files, 60 rows" in summary and "note" not in summary
        assert result["name"].tolist() == NAMES
        assert result["id"].tolist() == list(range(60))
        run(f"transform m {arguments} -o t.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet("t.parquet"), result)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_hive_partitions_are_carried(run, library):
    keys = {"year": np.repeat([999, 2024], 30), "site": np.tile(np.repeat(["a/b c", "d"], 15), 2)}
    if library == "pandas":
        FRAME.assign(**keys).to_parquet("parts", partition_cols=list(keys), index=False)
    else:
        pl.from_pandas(FRAME.assign(**keys)).write_parquet("parts", partition_by=list(keys))
    pq.write_table(pa.table(FRAME[:0]), "parts/empty.parquet")
    result, _ = assert_scores(run, "parts", X)
    assert result[list(keys)].to_dict("list") == {key: list(keys[key]) for key in keys}
    assert_scores(run, "parts --columns year,a", np.c_[keys["year"], X[:, 0]])


def test_errors_name_the_file_of_a_directory(run):
    paths = write_parts(lambda part, path: part.to_csv(path, index=False), "csv")
    part = pd.read_csv(paths[10])
    part.assign(c=[1, 2, None, 4, 5]).to_csv(paths[10], index=False)
    assert 'row 4 of parts/part-10.csv, column "c"' in run("fit parts", status=1)
    part.assign(c=[1, 2, np.inf, 4, 5]).to_csv(paths[10], index=False)
    assert 'parts/part-10.csv, row 4, column "c"' in run("fit parts", status=1)
    part.assign(c="text").to_csv(paths[10], index=False)
    assert 'parts/part-10.csv, row 2, column "c"' in run("fit parts", status=1)
    part.drop(columns="c").to_csv(paths[10], index=False)
    assert 'parts/part-10.csv lacks column "c"' in run("fit parts", status=1)
    assert_scores(run, "parts --exclude c", FRAME.drop(columns="c"))
    assert "outside that directory" in run("fit parts --exclude c -o parts/s.csv", status=2)
    part.to_csv(paths[10], index=False, header=False)
    assert "has column names, unlike parts/part-10.csv" in run("fit parts", status=1)
    Path("parts/README.md").write_text("Measurements")
    assert "different kinds" in run("fit parts", status=1)
    Path("parts/_delta_log").mkdir()
    assert "Delta Lake" in run("fit parts", status=1)
    Path("empty").mkdir()
    assert "no data files" in run("fit empty", status=1)


def write_halves(first, second):
    """Writes the halves of FRAME with more columns, and returns their paths."""
    for name, half, columns in [("a", FRAME[:30], first), ("b", FRAME[30:], second)]:
        table = pa.Table.from_pandas(half, preserve_index=False)
        for column, values in columns.items():
            table = table.append_column(column, pa.array(values))
        pq.write_table(table, f"{name}.parquet")
    return "a.parquet b.parquet"


def test_code_column_is_text_if_it_is_in_any_file(run):
    codes = [f"{3 * row * 100:05}" for row in range(60)]
    codes[30:] = [str(90_000 + row) for row in range(30)]
    FRAME.assign(site=codes)[:30].to_csv("a.csv", index=False)
    FRAME.assign(site=codes)[30:].to_csv("b.csv", index=False)
    paths = write_halves({"site": codes[:30]}, {"site": list(map(int, codes[30:]))})
    for arguments in ["a.csv b.csv", paths]:
        assert assert_scores(run, arguments, X)[0]["site"].tolist() == codes
    assert_scores(run, "b.csv a.csv", np.roll(X, 30, axis=0))


@pytest.mark.parametrize("order", [1, -1])
def test_null_column_takes_the_type_of_other_files(run, order):
    values = {"note": ["x"] * 30, "moment": [dt.datetime(2024, 1, 2)] * 30}
    nulls = dict.fromkeys(values, pa.nulls(30, pa.float64()))
    result, _ = assert_scores(run, write_halves(*[values, nulls][::order]), X)
    assert result[list(values)].dropna().to_dict("list") == values
    assert_scores(
        run,
        write_halves(*[values, {"note": [np.nan] * 30} | {"moment": values["moment"]}][::order]),
        X,
    )
    half, numbers = X[:30] if order == 1 else X[30:], COUNTS[:30, -3:].astype(float)
    for values, null_type in [
        (numbers[:, 0], pa.string()),
        (list(numbers), pa.list_(pa.float64())),
        (list(numbers), pa.null()),
    ]:
        paths = write_halves(*[{"v": values}, {"v": pa.nulls(30, null_type)}][::order])
        assert_scores(run, f"{paths} --missing drop", np.c_[half, np.array(values)])
    assert_scores(run, f"{paths} --missing drop --columns v", numbers)
    assert_scores(run, f"{paths} --exclude v", X)


def test_advice_excludes_every_column_that_a_file_lacks(run):
    def follow_advice(paths, cause):
        message = run(f"fit {paths}", status=1)
        assert cause in message
        assert_scores(run, f"{paths} {re.search('--exclude .*', message)[0][:-1]}", X)

    follow_advice(write_halves({"f": X[:30, 0], "g h": NAMES[:30]}, {"i": X[:30, 1]}), "lacks")
    ragged = [[1.0] * (1 + row % 4) for row in range(30)]
    follow_advice(write_halves({"v": list(X[:30])}, {"v": ragged}), "of one length")
    paths = write_halves({"v": list(X[:30, :2])}, {"v": list(X[:30])})
    follow_advice(paths, 'a.parquet, column "v": the lists have 2 values')
    assert "--exclude" not in run(f"fit {paths} --columns v", status=1)
    for index, width in enumerate([6, 5, 8]):
        np.save(f"{index}.npy", np.c_[X, X][20 * index : 20 * index + 20, :width])
    follow_advice("0.npy 1.npy 2.npy", "0.npy has 6 columns, where another file has 8")


def test_names_of_files_match_in_any_letter_case(run):
    FRAME[:30].to_csv("a.csv", index=False)
    FRAME[30:].rename(columns=str.upper).iloc[:, ::-1].to_csv("b.csv", index=False)
    assert_scores(run, "a.csv b.csv", X)
    frame = FRAME.rename(columns={"b": "A"})
    frame[:30].to_csv("a.csv", index=False)
    frame[30:].iloc[:, ::-1].to_csv("b.csv", index=False)
    assert_scores(run, "a.csv b.csv", X)


def test_files_without_rows_are_skipped(run):
    FRAME[:0].to_csv("a.csv", index=False)
    FRAME.to_csv("b.csv", index=False)
    Path("c.csv").write_text("\n")
    assert "skipped a.csv, c.csv" in assert_scores(run, "a.csv b.csv c.csv", X)[1]
    assert "no rows of data" in run("fit a.csv c.csv", status=1)
    np.save("a.npy", X[:0])
    np.save("b.npy", X)
    assert_scores(run, "a.npy b.npy", X)


def test_times_of_files_take_the_finest_unit(run):
    def create_columns(unit, value):
        types = [pa.timestamp(unit, "Asia/Tokyo"), pa.timestamp(unit), pa.duration(unit)]
        return {f"t{i}": pa.array([value] * 30, type) for i, type in enumerate(types)}

    fine = create_columns("ns", 7)
    assert_scores(run, write_halves(create_columns("ms", 5), fine), X)
    result = pq.read_table("s.parquet", columns=list(fine))
    assert result[:30].equals(pa.table(create_columns("ns", 5_000_000)))
    assert result[30:].equals(pa.table(fine))
    paths = write_halves(create_columns("ms", 10**14), fine)
    assert "overflows the finest time unit" in run(f"pca {paths} -o o.parquet", status=1)
    assert not Path("o.parquet").exists()
    run(f"pca {paths} -o o.csv")


def test_advice_skips_rows_of_one_file(run):
    Path("my parts").mkdir()
    for name, part in {"a": FRAME[:20], "b": FRAME[20:45], "c": FRAME[45:]}.items():
        text = pd.concat([part, part.sum().to_frame("Total").T]).to_csv().splitlines(True)
        text[3:3] = ["repaired,x,x,x,x,x\n"] * (name == "b")
        Path(f"my parts/{name}.csv").write_text("".join(text))
    flag = ""
    for expected in ["b.csv, row 4", "a.csv, row 22"]:
        message = run(f"fit 'my parts' {flag}", status=1)
        assert expected in message
        flag = re.search(r"--skip-rows '.*'", message)[0]
    assert_scores(run, f"'my parts' {flag}", X)
    assert "not one of" in run("fit 'my parts' --skip-rows a.csv:2", status=2)


def test_weights_of_a_streamed_directory(run):
    x, weights = np.tile(X, (500, 1)), np.tile(COUNTS[:, -1], 500)
    table = pl.DataFrame({"v": x, "w": weights})
    Path("parts").mkdir()
    table[:100].write_parquet("parts/a.parquet")
    second = pl.concat([table[:1].with_columns(w=-pl.col("w") - 1), table[100:]])
    second.write_parquet("parts/b.parquet", row_group_size=1000)
    line = "pca parts --weights w --max-memory 2MB -o s.npy"
    flag = re.search(r"--skip-rows (\S+)\.$", run(line, status=1))[1]
    assert "read in batches" in run(f"{line} --skip-rows {flag}")
    assert_allclose(
        np.load("s.npy"), PCA(2).fit(X.repeat(COUNTS[:, -1], 0)).transform(x), atol=1e-9
    )


def test_page_checksum_is_verified(run):
    FRAME.to_parquet("t.parquet", compression=None, write_page_checksum=True)
    path = Path("t.parquet")
    path.write_bytes(path.read_bytes().replace(X[5, 0].tobytes(), X[6, 0].tobytes()))
    assert "checksum" in run("fit t.parquet", status=1)


def test_parts_of_different_precisions_are_widened(run):
    FRAME[:30].astype("f4").to_parquet("single.parquet", index=False)
    FRAME[30:].to_parquet("double.parquet", index=False)
    assert_scores(run, "single.parquet double.parquet", np.r_[X[:30].astype("f4"), X[30:]])


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


CODECS = {"gz": gzip.compress, "bz2": bz2.compress, "zst": compress_zstd}


@pytest.mark.parametrize("extension", CODECS)
def test_compressed_text(run, extension):
    text, compress = FRAME.to_csv(index=False).encode(), CODECS[extension]
    # Parallel compressors concatenate streams.
    data, path = compress(text[:999]) + compress(text[999:]), Path(f"t.csv.{extension}")
    path.write_bytes(data)
    assert_scores(run, path, X)
    assert_scores(run, "- --model m", X, input=data)
    assert "--follow" in run(f"transform m {path} --follow", status=2)
    for damaged in [data[:-20], data[:100] + bytes(50) + data[150:]]:
        path.write_bytes(damaged)
        assert str(path) in run(f"fit {path}", status=1)


def test_zip_of_one_table(run):
    FRAME.to_csv("t.csv.zip", index=False)
    assert_scores(run, "t.csv.zip", X)


def test_decompression_bomb_is_rejected(run):
    Path("t.csv.zst").write_bytes(compress_zstd(b"1,2\n" * 4_000_000) * 100)
    assert "500 times its size" in run("fit t.csv.zst", status=1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_dense_npz(run, save):
    save("one.npz", X)
    assert_scores(run, "one.npz", X)
    save("labeled.npz", y=np.array(NAMES), x=np.asfortranarray(X))
    assert 'read array "x"' in assert_scores(run, "labeled.npz", X)[1]
    save("two.npz", train=X, test=COUNTS.T)
    assert '"train", "test". Choose one with --sheet' in run("fit two.npz", status=2)
    assert_scores(run, "two.npz --sheet test --transpose", COUNTS)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_npz(run, layout, compressed):
    sp.save_npz("t.npz", sp.coo_array(COUNTS).asformat(layout), compressed)
    assert "sparse" in assert_scores(run, "t.npz", COUNTS)[1]
    assert_scores(run, "t.npz --transpose", COUNTS.T)
    result, _ = assert_scores(
        run, "t.npz --columns 20-29,3 --label 30", COUNTS[:, [*range(19, 29), 2]]
    )
    assert result["column30"].tolist() == COUNTS[:, 29].tolist()


def test_duplicate_entries_are_added(run):
    rng = np.random.default_rng(4)
    matrix = sp.coo_array((rng.random(400), rng.integers(20, size=(2, 400))), shape=(25, 20))
    sp.save_npz("t.npz", matrix)
    scipy.io.mmwrite("t.mtx", matrix)
    for file in ["t.npz", "t.mtx"]:
        assert_scores(run, file, matrix.toarray())


def test_missing_cells_of_a_sparse_table(run):
    x = COUNTS.astype(float)
    x[[3, 59], [7, 0]] = np.nan
    sp.save_npz("t.npz", sp.csr_array(x))
    assert 'row 4, column "column8"' in run("fit t.npz", status=1)
    assert_scores(run, "t.npz --missing drop --skip-rows 1", np.delete(x, [0, 3, 59], axis=0))
    assert_scores(run, "t.npz --missing mean", np.where(np.isnan(x), np.nanmean(x, axis=0), x))


def test_zero_cannot_mark_missing_cells_of_a_sparse_table(run):
    sp.save_npz("t.npz", sp.csr_array(COUNTS))
    scipy.io.mmwrite("t.mtx", COUNTS)
    for file in ["t.npz", "t.mtx"]:
        assert "cannot include 0" in run(f"fit {file} --na-values 3,0.0 --missing mean", status=2)
        assert_scores(run, f"{file} --na-values 3 --missing drop", COUNTS[(COUNTS != 3).all(1)])


SQUARE = X[:5] * (np.abs(X[:5]) > 0.5)


@pytest.mark.parametrize("create", [sp.coo_array, np.asarray])
@pytest.mark.parametrize(
    ("x", "symmetry"),
    [
        (COUNTS, "general"),
        (X, "general"),
        (SQUARE + SQUARE.T, "symmetric"),
        (SQUARE - SQUARE.T, "skew-symmetric"),
    ],
)
def test_matrix_market(run, create, x, symmetry):
    scipy.io.mmwrite("t.mtx", create(x), comment='a "comment', symmetry=symmetry)
    assert_scores(run, "t.mtx", x)


def test_single_cell_counts_are_transposed(run):
    with gzip.open("matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, sp.csc_array(COUNTS.T))
    assert_scores(run, "matrix.mtx.gz --transpose", COUNTS)
    scipy.io.mmwrite("pattern.mtx", sp.coo_array(COUNTS), field="pattern")
    assert_scores(run, "pattern.mtx", COUNTS > 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate complex general\n1 1 1\n1 1 1 1\n", "not a matrix of real numbers"),
        ("coordinate real general\n% only comments\n", "ends before"),
        ("coordinate real general\n2 x 1\n", "line 2"),
        ("coordinate real general\n2 2 2\n1 1 1\n3 1 1\n", 'line 4: "3 1 1"'),
        ("coordinate real general\n2 2 2\n1 1 1\n", "header declares 2"),
        ("coordinate real general\n2 2 1\n1 1 1\n2 2 1\n", "header declares 1"),
        ("coordinate real general\n2 2 99999999999\n", "truncated"),
        ("coordinate real general\n4000000000 2 1\n1 1 1\n", "--max-memory"),
        ("coordinate real symmetric\n2 3 1\n1 1 1\n", "symmetric matrix of 2 by 3"),
    ],
)
def test_invalid_matrix_market_is_rejected(run, text, expected):
    Path("t.mtx").write_text("%%MatrixMarket matrix " + text)
    assert expected in run("fit t.mtx --max-memory 1GB", status=1)


def test_invalid_npz_is_rejected(run):
    sp.save_npz("t.npz", sp.csr_array(COUNTS), compressed=False)
    arrays = dict(np.load("t.npz"))
    for change, expected in [
        ({"indices": arrays["indices"] + 1}, "index 30 is out of range"),
        ({"indptr": arrays["indptr"][::-1]}, "indptr"),
        ({"indices": arrays["indices"][:5]}, "cannot read"),
        ({"data": arrays["data"] * 1j}, "not real numbers"),
        ({"format": np.array(b"dia")}, "tocsr"),
    ]:
        np.savez("changed.npz", **arrays | change)
        assert expected in run("fit changed.npz", status=1)
    np.savez("dense.npz", X)
    for name, values in {"t.npz": arrays["data"], "dense.npz": X}.items():
        path = Path(name)
        path.write_bytes(path.read_bytes().replace(values.tobytes(), values[::-1].tobytes()))
        assert "checksum" in run(f"fit {name}", status=1)


def test_every_command_gives_the_dense_result_on_a_sparse_table(run):
    x = np.c_[COUNTS, COUNTS[:, -1] > 0]
    np.save("t.npy", x)
    sp.save_npz("t.npz", sp.csr_array(x))
    for line in [
        "fit {} --label 31 --standardize --model m --plot p.svg --report r.html",
        "transform m {}",
        "denoise m {} --errors",
        "fit {} --landmarks 60 --gamma 0.1",
        "classify {} --label 31 -k 5 --model c",
        "predict c {}",
        "tune {} --label 31 --kernel rbf --gamma 0.1 -k 3",
        "monitor {0} {0} --columns 20-30",
    ]:
        for extension in ["npy", "npz"]:
            run(line.format(f"t.{extension}") + f" -o {extension}.csv")
        pd.testing.assert_frame_equal(pd.read_csv("npz.csv"), pd.read_csv("npy.csv"), atol=1e-6)


def test_sparse_table_is_never_made_dense(run):
    # The dense table would take 3.2 GB.
    matrix = sp.random_array((20_000, 20_000), density=1e-4, format="csr", rng=5)
    matrix = matrix @ sp.diags_array(np.where(np.arange(20_000) % 5000 < 4, 30.0, 1.0))
    sp.save_npz("t.npz", matrix)
    message = run("fit t.npz --kernel linear --max-memory 2MB", status=1)
    megabytes = int(re.search(r"--max-memory (\d+)MB", message)[1])
    assert megabytes < 100
    run(f"fit t.npz --kernel linear --max-memory {megabytes}MB --model m -o s.npy")
    run(f"transform m t.npz --max-memory {megabytes}MB -o t.npy")
    expected = PCA(2, svd_solver="arpack", random_state=0).fit_transform(matrix)
    assert_allclose(np.load("s.npy"), expected, atol=1e-6)
    assert_allclose(np.load("t.npy"), expected, atol=1e-6)
    run("fit t.npz --landmarks 20 --max-memory 100MB -o s.npy")


def write_database(path):
    connection = sqlite3.connect(path)
    FRAME.to_sql("TABLE_NAME", connection, index=False)
    connection.close()


CONVERTIBLE_FORMATS = {
    "t.feather": ("Feather", FRAME.to_feather),
    "t.orc": ("ORC", FRAME.to_orc),
    "t.pkl": ("pickle", FRAME.to_pickle),
    "t.dta": ("Stata", lambda path: FRAME.to_stata(path, write_index=False)),
    "t.json": ("JSON", lambda path: FRAME.to_json(path, orient="records")),
    "t.jsonl": ("JSON Lines", lambda path: FRAME.to_json(path, orient="records", lines=True)),
    "t.avro": ("Avro", lambda path: pl.from_pandas(FRAME).write_avro(path)),
    "t.mat": ("MATLAB", lambda path: scipy.io.savemat(path, {"VARIABLE_NAME": X})),
    "t.db": ("SQLite", write_database),
}


@pytest.mark.parametrize("file", CONVERTIBLE_FORMATS)
def test_conversion_in_the_message_works(run, file):
    description, write = CONVERTIBLE_FORMATS[file]
    write(file)
    message = run(f"fit {file}", status=1)
    assert description in message
    exec(message.split("in Python: ")[1])
    assert_scores(run, next(Path().glob("table.*")), X, 1e-8)


def test_other_binary_formats_are_named(run):
    FRAME.to_csv("t.csv")
    with tarfile.open("t.tar.gz", "w:gz") as archive:
        archive.add("t.csv")
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.write("t.csv", "first.csv")
        archive.write("t.csv", "second.csv")
    hdf5, workspace = b"\x89HDF\r\n\x1a\n" + bytes(99), b"RDX3\nX\n\0\0\0\3"
    for file, data, expected in [
        ("t.h5ad", hdf5, 'anndata.read_h5ad("t.h5ad")'),
        ("t.h5", hdf5, 'h5py.File("t.h5")'),
        ("t.RData", gzip.compress(workspace), 'write.csv(get(load("t.RData")[1])'),
        ("t.rda", lzma.compress(workspace), "R workspace"),
        ("t.rds", bz2.compress(workspace[5:]), 'readRDS("t.rds")'),
        ("t.csv.xz", lzma.compress(b"a,b\n"), "xz -dc t.csv.xz"),
        ("t.bin", np.random.default_rng(6).bytes(5000), "binary file"),
        ("t.raw", COUNTS.tobytes(), "binary file"),
    ]:
        Path(file).write_bytes(data)
        message = run(f"fit {file}", status=1)
        assert expected in message and "--encoding" not in message
    assert "tar archive" in run("fit t.tar.gz", status=1)
    assert "zip archive of several files" in run("fit t.zip", status=1)
